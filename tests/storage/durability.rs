//! Commits are atomic, outlive the server, and show in every server of the warehouse.

use std::thread;

use super::{error_of, files_in};
use crate::support::{Reply, Server};

#[test]
fn tables_views_and_types_outlive_a_kill() {
    let mut server = Server::start();
    server.wire().rows(
        "CREATE SCHEMA s; CREATE TABLE s.t (id smallint, \"a b\" varchar(3), u uuid); CREATE VIEW v AS SELECT * FROM s.t;
         INSERT INTO s.t VALUES (1, 'abc', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11')",
    );
    server.restart();
    let mut wire = server.wire();
    assert_eq!(wire.rows("SELECT pg_typeof(id), * FROM v"), ["smallint|1|abc|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]);
    assert!(error_of(&mut wire, "INSERT INTO s.t (\"a b\") VALUES ('abcd')").starts_with("22001"));
}

#[test]
fn a_statement_that_fails_late_leaves_no_file() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (n int) USING hudi");
    let sql = "INSERT INTO t SELECT 1 / (n - 400000) FROM generate_series(1, 400000) n ORDER BY n";
    assert!(error_of(&mut wire, sql).starts_with("22012"));
    assert_eq!(wire.rows("SELECT count(*) FROM t"), ["0"]);
    for ending in [".parquet", ".inflight", ".requested"] {
        assert!(files_in(server.warehouse(), ending).is_empty(), "{ending}");
    }
}

#[test]
fn the_files_of_a_killed_load_stay_invisible() {
    let mut server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (n int) USING hudi");
    assert!(matches!(wire.query("COPY t FROM STDIN").receive(), Reply::Other('G', _)));
    while files_in(server.warehouse(), ".parquet").is_empty() {
        wire.send('d', "1\n".repeat(100_000).as_bytes()).flush();
    }
    assert_eq!(server.wire().rows("SELECT count(*) FROM t"), ["0"]);
    server.restart();
    server.wire().rows("INSERT INTO t VALUES (7)");
    server.restart();
    assert_eq!(server.wire().rows("SELECT n FROM t"), ["7"]);
    assert_eq!(server.wire().rows("SELECT n FROM t TIMESTAMP AS OF '2999-01-01'"), ["7"]);
}

#[test]
fn writers_on_two_servers_lose_nothing() {
    let first = Server::start();
    let second = first.beside();
    first.wire().rows("CREATE TABLE t (writer int, n int) USING hudi PARTITIONED BY (n)");
    thread::scope(|scope| {
        for (writer, mut wire) in [first.wire(), first.wire(), second.wire(), second.wire()].into_iter().enumerate() {
            scope.spawn(move || {
                for n in 1..=10 {
                    let sql =
                        format!("INSERT INTO t VALUES ({writer}, {n}); SELECT count(*) FROM t WHERE writer = {writer}");
                    assert_eq!(wire.rows(&sql), [n.to_string()]);
                }
            });
        }
    });
    for server in [&first, &second] {
        assert_eq!(server.wire().rows("SELECT count(*), count(DISTINCT _hoodie_commit_seqno) FROM t"), ["40|40"]);
    }
    second.wire().rows("DROP TABLE t");
    assert!(error_of(&mut first.wire(), "SELECT count(*) FROM t").starts_with("42P01"));
    assert!(!first.warehouse().join("public/t").exists());
}
