//! The protocol and the command line.

mod cancel;
mod command_line;
mod copy;
mod extended;
mod login;
mod simple;
mod types;
