//! A server to test against, and two clients: tokio-postgres, and [`Wire`] for what a driver hides.

pub mod scripts;
mod server;
mod wire;

pub use server::{PASSWORD, Server, lakewire};
pub use wire::{Reply, Wire};
