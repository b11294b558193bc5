//! Tests that drive the real `lakewire` binary over its socket. They are one binary, as each takes seconds to link.

mod protocol;
mod storage;
mod support;
mod transactions;

/// Runs every `tests/sql/**/*.slt`. See [`support::scripts`] for the format and the variables that it reads.
#[test]
fn scripts() {
    support::scripts::run_all();
}
