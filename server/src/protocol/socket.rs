//! Frames messages on a TCP stream. Output gathers in a buffer until it is flushed or the server must wait for input.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use lakewire_sql::{Error, Result, SqlState};
use pgwire::messages::Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::{Failure, Step, tag, violation};
use crate::encoding::Encoder;

/// PostgreSQL's limits: for messages that carry a statement or values, and for all others.
const LARGE_MESSAGE: usize = 1 << 30;
const SMALL_MESSAGE: usize = 10_000;

const READ_BYTES: usize = 16 << 10;
/// Few system calls, and yet the bytes are still in the core's own cache when they are decoded.
const COPY_READ_BYTES: usize = 256 << 10;
const WRITE_BYTES: usize = 64 << 10;
/// A buffer that one large message grew beyond this is given back.
const KEPT_BYTES: usize = 1 << 20;

/// A client that comes back within the first of these is watched for during the second.
const QUICK_CLIENT: Duration = Duration::from_micros(150);
const WATCH: Duration = Duration::from_micros(100);

pub struct Frame {
    pub tag: u8,
    pub body: BytesMut,
}

#[derive(Clone, Copy)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    Fatal,
}

pub struct Socket {
    stream: TcpStream,
    stopping: CancellationToken,
    input: BytesMut,
    output: BytesMut,
    /// What has not yet arrived of the current CopyData message.
    copy_bytes_left: usize,
    /// Whether output has been sent since the last wait for input.
    has_answered: bool,
    /// Whether the last wait for input was short.
    is_client_quick: bool,
    pub is_authenticated: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, stopping: CancellationToken) -> Self {
        let (input, output) = (BytesMut::new(), BytesMut::new());
        Self {
            stream,
            stopping,
            input,
            output,
            copy_bytes_left: 0,
            has_answered: false,
            is_client_quick: false,
            is_authenticated: false,
        }
    }

    /// The body of a message that has no tag, as the first ones do.
    pub async fn receive_untagged(&mut self) -> Step<BytesMut> {
        self.fill(4, READ_BYTES).await?;
        let length = body_length(&self.input, SMALL_MESSAGE)?;
        self.fill(4 + length, READ_BYTES).await?;
        self.input.advance(4);
        Ok(self.input.split_to(length))
    }

    /// The next message. CopyData comes in pieces as it arrives, whatever its length. Safe to drop while it waits.
    pub async fn receive(&mut self) -> Step<Frame> {
        while self.copy_bytes_left == 0 {
            self.fill(5, READ_BYTES).await?;
            let tag = self.input[0];
            let may_be_large = matches!(tag, tag::QUERY | tag::PARSE | tag::BIND | tag::COPY_DATA | tag::FUNCTION_CALL);
            let limit = if may_be_large && self.is_authenticated { LARGE_MESSAGE } else { SMALL_MESSAGE };
            let length = body_length(&self.input[1..], limit)?;
            if tag == tag::COPY_DATA {
                self.input.advance(5);
                self.copy_bytes_left = length;
                continue;
            }
            self.fill(5 + length, READ_BYTES).await?;
            self.input.advance(5);
            let body = self.input.split_to(length);
            if length > KEPT_BYTES {
                self.input = BytesMut::from(&self.input[..]);
            }
            return Ok(Frame { tag, body });
        }
        self.fill(1, COPY_READ_BYTES).await?;
        let body = self.input.split_to(self.copy_bytes_left.min(self.input.len()));
        self.copy_bytes_left -= body.len();
        Ok(Frame { tag: tag::COPY_DATA, body })
    }

    /// Whether the next message has arrived and is a Sync.
    pub fn has_sync_next(&self) -> bool {
        self.input.first() == Some(&tag::SYNC)
    }

    /// The buffer grows with the bytes that arrive, never with a length that the client claims.
    async fn fill(&mut self, wanted: usize, room: usize) -> Step {
        while self.input.len() < wanted {
            self.flush().await?;
            self.input.reserve(room);
            let waiting = Instant::now();
            if std::mem::take(&mut self.has_answered) && self.is_client_quick && self.watch_for_input().await? {
                continue;
            }
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => {
                    let message = "terminating connection due to administrator command";
                    return Err(Failure::Fatal(SqlState::ADMIN_SHUTDOWN.error(message)));
                }
                read = self.stream.read_buf(&mut self.input) => if read? == 0 {
                    return Err(Failure::Closed);
                },
            }
            self.is_client_quick = waiting.elapsed() < QUICK_CLIENT;
        }
        Ok(())
    }

    /// Stays awake briefly for a client that sends one statement after another: to sleep and be woken takes longer
    /// than a key look-up. Says whether input came. Only one connection at a time does this, and it gives way.
    async fn watch_for_input(&mut self) -> Step<bool> {
        static WATCHER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (Ok(_only), start) = (WATCHER.try_lock(), Instant::now()) else { return Ok(false) };
        while start.elapsed() < WATCH && !self.stopping.is_cancelled() {
            std::thread::yield_now();
            // Lets the runtime ask the system for news of the socket.
            tokio::task::yield_now().await;
            match self.stream.try_read_buf(&mut self.input) {
                Ok(0) => return Err(Failure::Closed),
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(false)
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        let start = self.output.len();
        message.encode(&mut self.output).map_err(|error| {
            self.output.truncate(start);
            SqlState::PROGRAM_LIMIT_EXCEEDED.error(error.to_string())
        })
    }

    /// The one-byte answer to a request for TLS or GSS encryption.
    pub fn decline_encryption(&mut self) {
        self.output.put_u8(b'N');
    }

    /// Encodes a DataRow in place, where pgwire's would be built and then copied.
    pub fn send_row(&mut self, columns: &[Encoder], row: usize) -> Result<()> {
        let start = self.output.len();
        self.output.extend_from_slice(b"D\0\0\0\0");
        self.output.put_u16(columns.len() as u16);
        columns.iter().for_each(|column| column.write(row, &mut self.output));
        let Ok(length) = i32::try_from(self.output.len() - start - 1) else {
            self.output.truncate(start);
            return Err(SqlState::PROGRAM_LIMIT_EXCEEDED.error("result row is larger than 2 GB"));
        };
        self.output[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    pub fn report(&mut self, severity: Severity, error: &Error) {
        let (code, message, hint) = (error.state.code(), error.message.as_str(), error.hint.as_deref());
        let name = match severity {
            Severity::Notice => "NOTICE",
            Severity::Warning => "WARNING",
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
        };
        // A message may quote a value: a NUL in it would end the field, and a huge one helps no one.
        let printable = |text: &str| text[..text.floor_char_boundary(SMALL_MESSAGE)].replace('\0', "\\0");
        let fields = [
            (b'S', Some(name)),
            (b'V', Some(name)),
            (b'C', Some(code)),
            (b'M', Some(message)),
            (b'D', error.detail.as_deref()),
            (b'H', hint),
        ];
        let fields = fields.into_iter().filter_map(|(key, text)| Some((key, printable(text?)))).collect();
        let sent = match severity {
            Severity::Notice | Severity::Warning => self.send(NoticeResponse::new(fields)),
            Severity::Error | Severity::Fatal => self.send(ErrorResponse::new(fields)),
        };
        debug_assert!(sent.is_ok(), "a report is cut to fit");
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= WRITE_BYTES
    }

    pub async fn flush(&mut self) -> Step {
        self.has_answered |= !self.output.is_empty();
        let is_oversized = self.output.len() > KEPT_BYTES;
        self.stream.write_all_buf(&mut self.output).await?;
        if is_oversized {
            self.output = BytesMut::new();
        }
        Ok(())
    }
}

/// A length on the wire counts its own four bytes.
fn body_length(mut header: &[u8], limit: usize) -> Step<usize> {
    let length = (header.get_u32() as usize).checked_sub(4).filter(|length| *length <= limit);
    length.ok_or_else(|| Failure::Fatal(violation("invalid message length")))
}
