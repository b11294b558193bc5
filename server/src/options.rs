//! The command line.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser};

const MIN_MEMORY: usize = 64 << 20;

const PASSWORD_HELP: &str = "The user is postgres. LAKEWIRE_PASSWORD sets or replaces its password; \
                             without it, the first start makes one and shows it once.";

#[derive(Parser)]
#[command(name = "lakewire", version, about)]
pub enum Command {
    /// Serve a warehouse to PostgreSQL clients
    #[command(after_help = PASSWORD_HELP)]
    Serve(Options),
    /// Make a sample table, show some searches on it, and keep serving
    #[command(after_help = PASSWORD_HELP)]
    Demo(Options),
}

#[derive(Args)]
pub struct Options {
    /// The folder that holds the tables; made if it does not exist
    #[arg(long, env = "LAKEWIRE_WAREHOUSE", value_name = "DIR", default_value = "./warehouse", value_parser = folder)]
    pub warehouse: PathBuf,

    /// The address to listen on; port 0 takes any free port
    #[arg(long, env = "LAKEWIRE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5433")]
    pub listen: String,

    /// The database name that clients connect to
    #[arg(long, env = "LAKEWIRE_DATABASE", value_name = "NAME", default_value = "postgres")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub database: String,

    /// The memory for caches and queries, such as 512MB or 4GB [default: half of the machine's or the cgroup's]
    #[arg(long, env = "LAKEWIRE_MEMORY", value_name = "SIZE", value_parser = memory_size)]
    memory: Option<usize>,
}

impl Options {
    pub fn memory(&self) -> usize {
        self.memory.unwrap_or_else(|| {
            let mut system = sysinfo::System::new();
            system.refresh_memory();
            let cgroup = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
            usize::try_from(system.total_memory().min(cgroup) / 2).unwrap_or(usize::MAX).max(MIN_MEMORY)
        })
    }
}

/// It has no flag, because any user of the machine can read a command line.
pub fn password() -> Result<Option<String>, &'static str> {
    match std::env::var("LAKEWIRE_PASSWORD") {
        Ok(password) if password.is_empty() => Err("LAKEWIRE_PASSWORD is empty; give a password or unset it"),
        Ok(password) => Ok(Some(password)),
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(std::env::VarError::NotUnicode(_)) => Err("LAKEWIRE_PASSWORD is not UTF-8"),
    }
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    match text {
        "" => Err("the path is empty"),
        _ if text.contains("://") => Err("a URL is not supported as a warehouse; give a local folder"),
        _ => Ok(text.into()),
    }
}

/// Units are powers of 1,024, as in PostgreSQL's settings.
fn memory_size(text: &str) -> Result<usize, &'static str> {
    const FORM: &str = "give a number and a unit (kB, MB, GB or TB), such as 512MB";
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).ok_or(FORM)?);
    let power = match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(FORM),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| FORM)? * 1024_f64.powi(power);
    Some(bytes as usize).filter(|bytes| *bytes >= MIN_MEMORY).ok_or("lakewire needs at least 64MB")
}
