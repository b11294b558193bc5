//! Definitions outlive the server and travel with their table, and no index leaves its segments behind.

use std::fs;

use tempfile::TempDir;

use super::{error_of, files_in};
use crate::support::Server;

/// Enough for a file's segment to be stored.
const LARGE_TABLE: &str = "CREATE TABLE t AS SELECT n AS id, n % 7 AS kind FROM generate_series(1, 40000) n";

#[test]
fn keys_defaults_and_views_survive_a_restart() {
    let mut server = Server::start();
    server.wire().rows(
        "CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 5, gone int); CREATE VIEW v AS SELECT a FROM t;
         INSERT INTO t VALUES (1, 1, 1); CREATE INDEX by_a ON t (a)",
    );
    server.wire().rows("ALTER TABLE t RENAME a TO b; ALTER TABLE t RENAME TO u");
    server.wire().rows("ALTER TABLE u DROP gone");
    server.restart();
    let mut wire = server.wire();
    assert!(error_of(&mut wire, "INSERT INTO u VALUES (1)").starts_with("23505"));
    wire.rows("ALTER TABLE u ADD gone int; INSERT INTO u VALUES (2); DROP INDEX by_a");
    assert_eq!(wire.rows("SELECT count(gone) FROM u"), ["0"]);
    assert_eq!(wire.rows("SELECT a FROM v ORDER BY 1"), ["1", "5"]);
}

#[test]
fn an_attached_table_keeps_its_indexes_where_their_names_are_taken() {
    let (folder, server) = (TempDir::new().unwrap(), Server::start());
    let (mut wire, location) = (server.wire(), folder.path().display());
    wire.rows(&format!("CREATE TABLE t (id int) LOCATION '{location}'; CREATE UNIQUE INDEX i ON t (id)"));
    wire.rows("INSERT INTO t VALUES (1)");
    wire.rows("DROP TABLE t; CREATE TABLE other (id int); CREATE INDEX i ON other (id)");
    wire.rows(&format!("CREATE TABLE t USING hudi LOCATION '{location}'"));
    assert!(error_of(&mut wire, "INSERT INTO t VALUES (1)").starts_with("23505"));
    wire.rows("DROP INDEX i ON t; INSERT INTO t VALUES (1)");
    assert_eq!(wire.rows("SHOW INDEXES FROM other"), ["i|secondary_index|id"]);
    wire.rows("DROP INDEX i");
}

#[test]
fn segments_go_with_an_index_that_is_rolled_back_or_dropped() {
    let server = Server::start();
    let (mut wire, segments) = (server.wire(), || files_in(server.warehouse(), ".segment").len());
    wire.rows(LARGE_TABLE);
    wire.rows("BEGIN; CREATE INDEX i ON t (id)");
    assert_eq!(segments(), 1);
    wire.rows("ROLLBACK");
    assert_eq!(segments(), 0);
    assert!(error_of(&mut wire, "CREATE UNIQUE INDEX i ON t (kind)").starts_with("23505"));
    assert_eq!(segments(), 0);
    wire.rows("CREATE INDEX i ON t (id)");
    wire.rows("ALTER TABLE t ALTER id TYPE bigint");
    assert_eq!(segments(), 1);
    wire.rows("DROP INDEX i");
    assert_eq!(segments(), 0);
}

#[test]
fn segments_that_a_crash_left_go_when_the_next_index_is_built() {
    let mut server = Server::start();
    let mut wire = server.wire();
    wire.rows(LARGE_TABLE);
    wire.rows("BEGIN; CREATE INDEX i ON t (id)");
    let left = files_in(server.warehouse(), ".segment").remove(0);
    server.restart();
    assert!(fs::exists(&left).unwrap());
    server.wire().rows("CREATE INDEX i ON t (kind)");
    assert!(!fs::exists(&left).unwrap());
}

#[test]
fn a_type_that_another_engine_chose_outlives_a_change_of_the_table() {
    let mut server = Server::start();
    server.wire().rows("CREATE TABLE t (at timestamp)");
    let path = files_in(server.warehouse(), "hoodie.properties").remove(0);
    let properties = fs::read_to_string(&path).unwrap();
    fs::write(&path, properties.replace("timestamp-micros", "local-timestamp-micros")).unwrap();
    server.restart();
    server.wire().rows("ALTER TABLE t ADD n int");
    let commit = fs::read(files_in(server.warehouse(), ".deltacommit").remove(0)).unwrap();
    assert!(String::from_utf8_lossy(&commit).contains("local-timestamp-micros"));
}
