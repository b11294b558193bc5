//! A transaction is open, and another server commits something that does not go with it.

use crate::storage::error_of;
use crate::support::Server;

/// `then` must fail with the SQLSTATE. Afterwards `check` gives the rows that the other server left.
fn race(before: &str, open: &str, other: &str, (then, state): (&str, &str), (check, rows): (&str, &[&str])) {
    let server = Server::start();
    let (second, mut wire) = (server.beside(), server.wire());
    let with_paths = |sql: &str| sql.replace("$WAREHOUSE", server.warehouse().to_str().unwrap());
    wire.rows(before);
    wire.rows(&with_paths(open));
    second.wire().rows(other);
    let error = error_of(&mut wire, then);
    assert!(error.starts_with(state), "{error}");
    assert_eq!(server.wire().rows(check), rows);
}

#[test]
fn a_drop_takes_only_the_tables_that_it_saw() {
    race(
        "CREATE TABLE a (n int); CREATE TABLE b AS SELECT 42",
        "BEGIN; DROP TABLE a",
        "ALTER TABLE a RENAME TO old; ALTER TABLE b RENAME TO a",
        ("COMMIT", "40001"),
        ("SELECT * FROM a", &["42"]),
    );
    race(
        "CREATE SCHEMA s",
        "BEGIN; DROP SCHEMA s CASCADE",
        "CREATE TABLE s.t AS SELECT 42",
        ("COMMIT", "40001"),
        ("SELECT * FROM s.t", &["42"]),
    );
}

#[test]
fn two_upserts_by_record_key_leave_one_row() {
    race(
        "CREATE TABLE t (id int, v int) USING hudi TBLPROPERTIES (primaryKey = 'id')",
        "BEGIN; INSERT INTO t VALUES (1, 1) ON CONFLICT (id) DO NOTHING",
        "INSERT INTO t VALUES (1, 2) ON CONFLICT (id) DO NOTHING",
        ("COMMIT", "40001"),
        ("SELECT * FROM t", &["1|2"]),
    );
}

#[test]
fn one_row_is_not_changed_by_both() {
    race(
        "CREATE TABLE t AS SELECT 1 AS n",
        "BEGIN; UPDATE t SET n = n + 1",
        "UPDATE t SET n = n + 10",
        ("COMMIT", "40001"),
        ("SELECT * FROM t", &["11"]),
    );
}

#[test]
fn a_statement_never_sees_its_rows_beside_others_that_they_conflict_with() {
    let (table, insert) = ("CREATE TABLE t (id int PRIMARY KEY, v int)", "BEGIN; INSERT INTO t VALUES (2, 1)");
    race(table, insert, "ALTER TABLE t RENAME v TO w", ("TABLE t", "40001"), ("SELECT count(w) FROM t", &["0"]));
    race(table, insert, "INSERT INTO t VALUES (2, 5)", ("DELETE FROM t", "23505"), ("TABLE t", &["2|5"]));
}

#[test]
fn a_table_read_by_its_path_counts_as_read() {
    race(
        "CREATE TABLE t (n int); CREATE TABLE u (n bigint)",
        "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO u SELECT count(*) FROM hudi_query('$WAREHOUSE/public/t', 'snapshot')",
        "INSERT INTO t VALUES (1)",
        ("COMMIT", "40001"),
        ("TABLE u", &[]),
    );
}

#[test]
fn a_dropped_table_is_not_taken_for_a_damaged_one() {
    race(
        "CREATE TABLE t AS SELECT 1",
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
        "DROP TABLE t; CREATE TABLE t AS SELECT 2",
        ("TABLE t", "40001"),
        ("TABLE t", &["2"]),
    );
}
