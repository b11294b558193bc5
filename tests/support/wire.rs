//! A blocking client that sends single protocol messages and shows every reply.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
    pub format: i16,
}

#[derive(Debug)]
pub enum Reply {
    Parameters(Vec<u32>),
    Columns(Vec<Field>),
    Row(Vec<Option<Bytes>>),
    Complete(String),
    /// An error or a notice: its severity, and `SQLSTATE message`.
    Report(String, String),
    Setting(String, String),
    Ready(char),
    /// Any other message, by its tag.
    Other(char, Bytes),
    Closed,
}

/// Messages gather until a reply is asked for, so that what one test sends arrives as a pipeline.
pub struct Wire {
    stream: BufReader<TcpStream>,
    pending: BytesMut,
    cancel_key: Bytes,
}

impl Wire {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Self { stream: BufReader::new(stream), pending: BytesMut::new(), cancel_key: Bytes::new() }
    }

    /// A refusal is given as `SQLSTATE message`.
    pub fn log_in(address: SocketAddr, parameters: &[(&str, &str)], password: &str) -> Result<Self, String> {
        let mut wire = Self::open(address);
        frontend::startup_message(parameters.iter().copied(), &mut wire.pending).unwrap();
        wire.authenticate(password).map(|()| wire)
    }

    /// Follows a startup message up to the first ReadyForQuery.
    pub fn authenticate(&mut self, password: &str) -> Result<(), String> {
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            match self.receive() {
                Reply::Other('R', mut body) => match body.get_u32() {
                    0 => {}
                    10 => frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut self.pending).unwrap(),
                    11 => {
                        scram.update(&body).unwrap();
                        frontend::sasl_response(scram.message(), &mut self.pending).unwrap();
                    }
                    12 => scram.finish(&body).unwrap(),
                    other => panic!("authentication request {other}"),
                },
                Reply::Other('K', key) => self.cancel_key = key,
                Reply::Setting(..) => {}
                Reply::Ready(_) => return Ok(()),
                Reply::Report(_, text) => return Err(text),
                other => panic!("{other} during login"),
            }
        }
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.pending.extend_from_slice(bytes);
        self
    }

    pub fn send(&mut self, tag: char, body: &[u8]) -> &mut Self {
        self.raw(&[tag as u8]).raw(&(body.len() as u32 + 4).to_be_bytes()).raw(body)
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.send('Q', format!("{sql}\0").as_bytes())
    }

    pub fn parse(&mut self, statement: &str, sql: &str, oids: &[u32]) -> &mut Self {
        frontend::parse(statement, sql, oids.iter().copied(), &mut self.pending).unwrap();
        self
    }

    /// Each value comes with its format code.
    pub fn bind(&mut self, portal: &str, statement: &str, values: &[(i16, &[u8])], formats: &[i16]) -> &mut Self {
        let mut body = format!("{portal}\0{statement}\0").into_bytes();
        body.put_u16(values.len() as u16);
        values.iter().for_each(|(format, _)| body.put_i16(*format));
        body.put_u16(values.len() as u16);
        for (_, value) in values {
            body.put_u32(value.len() as u32);
            body.put_slice(value);
        }
        body.put_u16(formats.len() as u16);
        formats.iter().for_each(|format| body.put_i16(*format));
        self.send('B', &body)
    }

    /// `kind` is `S` for a statement and `P` for a portal.
    pub fn describe(&mut self, kind: char, name: &str) -> &mut Self {
        self.send('D', format!("{kind}{name}\0").as_bytes())
    }

    pub fn execute(&mut self, portal: &str, limit: i32) -> &mut Self {
        frontend::execute(portal, limit, &mut self.pending).unwrap();
        self
    }

    pub fn sync(&mut self) -> &mut Self {
        self.send('S', &[])
    }

    pub fn flush(&mut self) {
        // If the server has hung up, the next read says so.
        let _ = self.stream.get_mut().write_all(&self.pending.split());
    }

    /// Returns once the server has acted on the request. `mistake` is added to the secret's last byte.
    pub fn cancel(&self, mistake: u8) {
        let mut key = self.cancel_key.to_vec();
        key[7] = key[7].wrapping_add(mistake);
        let mut other = Self::open(self.stream.get_ref().peer_addr().unwrap());
        let reply = other.raw(&16_u32.to_be_bytes()).raw(&80_877_102_u32.to_be_bytes()).raw(&key).receive();
        assert!(matches!(reply, Reply::Closed));
    }

    pub fn receive_byte(&mut self) -> Option<u8> {
        self.flush();
        let mut byte = [0];
        match self.stream.read_exact(&mut byte) {
            Ok(()) => Some(byte[0]),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("the server does not answer"),
            Err(_) => None,
        }
    }

    /// Whether nothing arrives for so long.
    pub fn is_silent_for(&mut self, time: Duration) -> bool {
        self.flush();
        let usual = self.stream.get_ref().read_timeout().unwrap();
        self.stream.get_ref().set_read_timeout(Some(time)).unwrap();
        let is_silent = self.stream.fill_buf().is_err();
        self.stream.get_ref().set_read_timeout(usual).unwrap();
        is_silent
    }

    pub fn receive(&mut self) -> Reply {
        let Some(tag) = self.receive_byte() else { return Reply::Closed };
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).unwrap();
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        self.stream.read_exact(&mut body).unwrap();
        Reply::read(tag.into(), body.into())
    }

    /// The replies up to and with the next ReadyForQuery, or the end of the connection.
    pub fn replies(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        while !matches!(replies.last(), Some(Reply::Ready(_) | Reply::Closed)) {
            replies.push(self.receive());
        }
        replies
    }

    /// [`Self::replies`] on one line.
    pub fn transcript(&mut self) -> String {
        Vec::from_iter(self.replies().iter().map(Reply::to_string)).join("; ")
    }

    /// Runs statements that must succeed, and gives their rows as text.
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        let row = |reply| match reply {
            Reply::Row(values) => Some(join(&values)),
            Reply::Report(severity, text) if severity != "NOTICE" => panic!("{sql}: {text}"),
            _ => None,
        };
        self.query(sql).replies().into_iter().filter_map(row).collect()
    }
}

fn string(body: &mut Bytes) -> String {
    let mut text = Vec::new();
    body.reader().read_until(0, &mut text).unwrap();
    assert_eq!(text.pop(), Some(0));
    String::from_utf8(text).unwrap()
}

fn list<T>(body: &mut Bytes, item: impl Fn(&mut Bytes) -> T) -> Vec<T> {
    (0..body.get_u16()).map(|_| item(body)).collect()
}

/// Bytes that are not printable text appear in hexadecimal.
fn join(values: &[Option<Bytes>]) -> String {
    let show = |value: &Option<Bytes>| match value.as_deref().map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "NULL".into(),
        Some((_, Ok(text))) if !text.contains('\0') => text.into(),
        Some((bytes, _)) => format!("0x{}", hex::encode(bytes)),
    };
    Vec::from_iter(values.iter().map(show)).join("|")
}

impl Reply {
    fn read(tag: char, mut body: Bytes) -> Self {
        let body = &mut body;
        match tag {
            't' => Self::Parameters(list(body, Bytes::get_u32)),
            'T' => Self::Columns(list(body, |body| {
                let (name, _table, _column) = (string(body), body.get_u32(), body.get_i16());
                let (oid, _size) = (body.get_u32(), body.get_i16());
                Field { name, oid, modifier: body.get_i32(), format: body.get_i16() }
            })),
            'D' => Self::Row(list(body, |body| usize::try_from(body.get_i32()).ok().map(|size| body.split_to(size)))),
            'C' => Self::Complete(string(body)),
            'E' | 'N' => {
                let fields =
                    Vec::from_iter(std::iter::repeat_with(|| string(body)).take_while(|text| !text.is_empty()));
                let field = |key| fields.iter().find_map(|field| field.strip_prefix(key)).unwrap();
                Self::Report(field('S').into(), format!("{} {}", field('C'), field('M')))
            }
            'S' => Self::Setting(string(body), string(body)),
            'Z' => Self::Ready(body.get_u8().into()),
            _ => Self::Other(tag, body.clone()),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameters(oids) => write!(f, "parameters {oids:?}"),
            Self::Columns(fields) => {
                write!(f, "columns {}", Vec::from_iter(fields.iter().map(|field| field.name.as_str())).join("|"))
            }
            Self::Row(values) => write!(f, "row {}", join(values)),
            Self::Complete(tag) => f.write_str(tag),
            Self::Report(severity, text) => write!(f, "{severity} {text}"),
            Self::Setting(name, value) => write!(f, "{name}={value}"),
            Self::Ready(status) => write!(f, "ready {status}"),
            Self::Other(tag, _) => f.write_str(match tag {
                '1' => "parsed",
                '2' => "bound",
                '3' => "closed",
                'n' => "no data",
                's' => "suspended",
                'I' => "empty",
                'G' => "copy in",
                _ => return write!(f, "message {tag}"),
            }),
            Self::Closed => f.write_str("hung up"),
        }
    }
}
