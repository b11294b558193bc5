//! PostgreSQL's frontend/backend protocol, version 3.0.
//!
//! pgwire gives the backend messages and SCRAM. The message loop is ours, so that a response is one write, results
//! stream, and text that is not UTF-8 is refused where pgwire would repair it.

mod cancel;
mod connection;
mod copy_in;
mod extended;
mod results;
mod socket;
mod startup;

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use lakewire_sql::{Engine, Error, SqlState};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use self::cancel::Backends;
use self::connection::Connection;
use self::socket::{Severity, Socket};
use crate::password::Logins;

/// What all connections share.
pub struct Service {
    pub engine: Arc<Engine>,
    pub logins: Logins,
    backends: Backends,
    stopping: CancellationToken,
}

impl Service {
    pub fn new(engine: Arc<Engine>) -> Self {
        let logins = Logins::new(engine.clone());
        Self { engine, logins, backends: Backends::default(), stopping: CancellationToken::new() }
    }

    /// Cancels the running statements, and has every connection say goodbye.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.backends.cancel_all();
    }

    /// Talks to one client until it leaves. Blocks its thread while a statement runs.
    pub async fn serve(&self, stream: TcpStream) {
        let mut socket = Socket::new(stream, self.stopping.child_token());
        let talk = async {
            let session = startup::log_in(self, &mut socket).await?;
            let backend = self.backends.register(session.canceller());
            Connection::new(&mut socket, session, backend).run().await
        };
        // After a panic nothing is known of the session's state, so the connection ends.
        let result = AssertUnwindSafe(talk).catch_unwind().await.unwrap_or_else(|_| {
            Err(Failure::Fatal(SqlState::INTERNAL_ERROR.error("internal error; the server's log has the details")))
        });
        match result {
            Ok(()) | Err(Failure::Closed) => {}
            Err(Failure::Statement(error) | Failure::Fatal(error)) => socket.report(Severity::Fatal, &error),
        }
        // The client may have gone already.
        let _ = socket.flush().await;
    }
}

/// Sorted by what happens to the connection.
enum Failure {
    /// It is reported, and the connection goes on.
    Statement(Error),
    /// It is reported, and the connection ends.
    Fatal(Error),
    /// There is no one left to tell.
    Closed,
}

type Step<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

fn violation(message: impl Into<String>) -> Error {
    SqlState::PROTOCOL_VIOLATION.error(message)
}

/// The first byte of each message that a client sends.
mod tag {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_FAIL: u8 = b'f';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const FLUSH: u8 = b'H';
    pub const FUNCTION_CALL: u8 = b'F';
    pub const PARSE: u8 = b'P';
    pub const PASSWORD: u8 = b'p';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}
