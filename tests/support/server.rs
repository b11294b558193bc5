//! The real binary, on a temporary warehouse and a free loopback port.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use tempfile::TempDir;
use tokio_postgres::{Client, Config, NoTls};

use super::Wire;

pub const PASSWORD: &str = "test-password";

/// The binary, with none of the settings of whoever runs the tests.
pub fn lakewire() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lakewire"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("LAKEWIRE_")) {
        command.env_remove(name);
    }
    command
}

/// Killed, and its warehouse removed, when dropped.
pub struct Server {
    process: Process,
    warehouse: Arc<TempDir>,
    /// The subcommand and its flags, and `LAKEWIRE_PASSWORD`. A restart uses what they then hold.
    pub arguments: Vec<String>,
    pub password: Option<String>,
}

struct Process {
    child: Child,
    address: SocketAddr,
    output: Receiver<String>,
}

impl Server {
    pub fn start() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        Self::launch(&[&["serve"], flags].concat(), Some(PASSWORD))
    }

    pub fn launch(arguments: &[&str], password: Option<&str>) -> Self {
        let warehouse = Arc::new(TempDir::new().unwrap());
        let arguments = Vec::from_iter(arguments.iter().map(ToString::to_string));
        let process = Process::spawn(&arguments, warehouse.path(), password);
        Self { process, warehouse, arguments, password: password.map(String::from) }
    }

    /// Another server on the same warehouse.
    pub fn beside(&self) -> Self {
        let (warehouse, arguments, password) = (self.warehouse.clone(), self.arguments.clone(), self.password.clone());
        Self {
            process: Process::spawn(&arguments, warehouse.path(), password.as_deref()),
            warehouse,
            arguments,
            password,
        }
    }

    pub fn warehouse(&self) -> &Path {
        self.warehouse.path()
    }

    /// It changes at each restart.
    pub fn address(&self) -> SocketAddr {
        self.process.address
    }

    /// What the server prints from here up to the end of the first line that contains `text`.
    pub fn output_until(&self, text: &str) -> String {
        read_until(&self.process.output, text)
    }

    /// Sends a signal such as `TERM`, and waits for the exit.
    pub fn stop(&mut self, signal: &str) -> ExitStatus {
        let kill = format!("kill -s {signal} {}", self.process.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.process.child.wait().unwrap()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts again on the same warehouse, after a `kill -9` if the server still runs.
    pub fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn(&self.arguments, self.warehouse.path(), self.password.as_deref());
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.hostaddr(self.address().ip()).port(self.address().port()).user("postgres").password(PASSWORD);
        config
    }

    pub async fn connect(&self) -> Client {
        let (client, connection) = self.config().connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub fn wire(&self) -> Wire {
        Wire::log_in(self.address(), &[("user", "postgres")], PASSWORD).unwrap()
    }
}

impl Process {
    fn spawn(arguments: &[String], warehouse: &Path, password: Option<&str>) -> Self {
        let mut command = lakewire();
        command.args(arguments).arg("--warehouse").arg(warehouse).args(["--listen", "127.0.0.1:0"]);
        command.envs(password.map(|password| ("LAKEWIRE_PASSWORD", password)));
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();

        let (sender, output) = channel();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        // Made first, so that the child is killed if it never says where it listens.
        let mut process = Self { child, address: ([127, 0, 0, 1], 0).into(), output };
        let greeting = read_until(&process.output, "listening on");
        process.address = greeting.split_whitespace().last().unwrap().parse().unwrap();
        process
    }

    fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_until(output: &Receiver<String>, text: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(text) {
        match output.recv_timeout(Duration::from_secs(120)) {
            Ok(line) => seen += &(line + "\n"),
            Err(error) => panic!("the server did not print {text:?} ({error}), only:\n{seen}"),
        }
    }
    seen
}
