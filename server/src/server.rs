//! Starts and stops the server, and gives each connection a thread.
//!
//! A session's methods block, and a short query runs on the thread that read it, with no hand-over. So each connection
//! has an OS thread with a small runtime of its own. DataFusion's tasks run on one runtime that all share.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use lakewire_sql::{Engine, EngineOptions};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;

use crate::Fallible;
use crate::options::Options;
use crate::password::{FIRST_USER, Password};
use crate::protocol::Service;

/// Planning recurses on the depth of an expression. Only the pages that are touched take memory.
const STACK_BYTES: usize = 16 << 20;

/// How long connections get to end. One that is cut off loses only what it had not committed.
const GRACE: Duration = Duration::from_secs(5);

pub struct Server {
    pub service: Arc<Service>,
    /// Where a client on this machine reaches it.
    pub address: SocketAddr,
    pub database: String,
    pub password: Password,
    pub runtime: Runtime,
    accepting: tokio::task::JoinHandle<()>,
}

impl Server {
    /// Returns once clients are being served.
    pub fn start(options: &Options) -> Fallible<Self> {
        let given_password = crate::options::password()?;
        let runtime =
            Builder::new_multi_thread().thread_name("compute").thread_stack_size(STACK_BYTES).enable_all().build()?;
        // Before a password is made, so that a port in use does not lose it.
        let listener = runtime.block_on(TcpListener::bind(&options.listen));
        let listener = listener.map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
        let bound = listener.local_addr()?;
        let stop = runtime.block_on(async { stop_signal() })?;

        let (warehouse, database, memory) = (options.warehouse.clone(), options.database.clone(), options.memory());
        let engine = Engine::open(EngineOptions { warehouse, database, memory }, runtime.handle().clone())?;
        let service = Arc::new(Service::new(engine));
        let password = service.logins.settle_password(given_password.as_deref())?;
        let accepting = runtime.spawn(accept(listener, service.clone(), stop));

        let folder = options.warehouse.display();
        say!("lakewire is serving {folder} with {} MB of memory, listening on {bound}", memory >> 20);
        Ok(Self {
            service,
            address: reachable(bound),
            database: options.database.clone(),
            password,
            runtime,
            accepting,
        })
    }

    /// A command that connects as `login`, which is a user or `user:password`.
    pub fn psql_line(&self, login: &str) -> String {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let url =
            format!("postgresql://{login}@{}/{}", self.address, String::from_iter(self.database.bytes().map(escape)));
        // A shell would take an IPv6 address's brackets for a pattern.
        if self.address.is_ipv6() { format!("psql '{url}'") } else { format!("psql {url}") }
    }

    pub fn show_how_to_connect(&self) {
        let (login, remark) = match &self.password {
            Password::Made(password) => {
                (format!("{FIRST_USER}:{password}"), "Keep the password: it is shown only now.")
            }
            Password::Given => (FIRST_USER.into(), "The password is the one in LAKEWIRE_PASSWORD."),
            Password::Stored => {
                (FIRST_USER.into(), "To reset the password, start lakewire with LAKEWIRE_PASSWORD set.")
            }
        };
        say!("\n{remark} Connect with:\n\n    {}\n", self.psql_line(&login));
    }

    /// Serves until SIGINT or SIGTERM.
    pub fn wait(self) -> Fallible {
        self.runtime.block_on(self.accepting)?;
        self.runtime.shutdown_background();
        Ok(())
    }
}

fn reachable(bound: SocketAddr) -> SocketAddr {
    match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
        _ => bound,
    }
}

/// Listens from the moment of the call, not from the first poll.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

async fn accept(listener: TcpListener, service: Arc<Service>, stop: impl Future<Output = ()>) {
    let connections = TaskTracker::new();
    tokio::pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        if let Err(error) = accepted.and_then(|(stream, _)| spawn_connection(stream, &service, &connections)) {
            tracing::warn!("cannot accept a connection: {error}");
            // Out of files or threads: trying again at once would only spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    drop(listener);
    service.stop();
    connections.close();
    if tokio::time::timeout(GRACE, connections.wait()).await.is_err() {
        tracing::warn!("stopping with {} connections still busy", connections.len());
    }
}

fn spawn_connection(stream: TcpStream, service: &Arc<Service>, connections: &TaskTracker) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (stream, service, is_open) = (stream.into_std()?, service.clone(), connections.token());
    let serve = move || {
        let runtime = Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
        runtime.block_on(async {
            service.serve(TcpStream::from_std(stream)?).await;
            io::Result::Ok(())
        })
    };
    std::thread::Builder::new().name("connection".into()).stack_size(STACK_BYTES).spawn(move || {
        if let Err(error) = serve() {
            tracing::warn!("cannot serve a connection: {error}");
        }
        drop(is_open);
    })?;
    Ok(())
}
