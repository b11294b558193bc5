//! The protocol and the command line.

mod cancel;
mod changes;
mod command_line;
mod copy;
mod extended;
mod limits;
mod login;
mod simple;
mod types;
