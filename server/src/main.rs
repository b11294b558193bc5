//! lakewire: a PostgreSQL-protocol server with vector search over Apache Hudi tables.

/// `println!` that does not panic when no one is reading, as after `lakewire serve | head`.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

mod copy;
mod demo;
mod encoding;
mod options;
mod password;
mod protocol;
mod server;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Command;
use crate::server::Server;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The error is for the person who started the server.
type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lakewire: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Fallible {
    let (Command::Serve(options) | Command::Demo(options)) = &command;
    let server = Server::start(options)?;
    match command {
        Command::Serve(_) => server.show_how_to_connect(),
        Command::Demo(_) => demo::run(&server)?,
    }
    server.wait()
}
