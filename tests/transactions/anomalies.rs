//! The anomalies of Martin Kleppmann's Hermitage, each between two connections, on both table types.
//!
//! A step is `connection: statement => what it gives`. `waits` means that the statement does not answer until a later
//! step frees it, and `resumes` is where its answer is read.

use std::time::Duration;

use crate::support::{Reply, Server, Wire};

const READ_COMMITTED: &str = "READ COMMITTED";
const REPEATABLE_READ: &str = "REPEATABLE READ";
const SERIALIZABLE: &str = "SERIALIZABLE";

/// The rows, or else the SQLSTATE or the command tag.
fn answer(wire: &mut Wire) -> String {
    let replies = wire.replies();
    let has_rows = replies.iter().any(|reply| matches!(reply, Reply::Columns(_)));
    let part = |reply: &Reply| match reply {
        Reply::Row(_) => Some(reply.to_string()["row ".len()..].to_owned()),
        Reply::Report(_, text) => Some(text[..5].to_owned()),
        Reply::Complete(tag) if !has_rows => Some(tag.clone()),
        _ => None,
    };
    Vec::from_iter(replies.iter().filter_map(part)).join(" ")
}

fn play(levels: &[&str], steps: &str) {
    let server = Server::start();
    for (level, table_type) in levels.iter().flat_map(|level| [(level, "cow"), (level, "mor")]) {
        server.wire().rows(&format!(
            "DROP TABLE IF EXISTS t, u; CREATE TABLE u (id int PRIMARY KEY, v int); INSERT INTO u VALUES (1, 0);
             CREATE TABLE t (id int PRIMARY KEY, v int) TBLPROPERTIES (type = '{table_type}');
             INSERT INTO t VALUES (1, 10), (2, 20)"
        ));
        let mut wires = [server.wire(), server.wire()];
        wires.iter_mut().for_each(|wire| drop(wire.rows(&format!("BEGIN ISOLATION LEVEL {level}"))));
        for step in steps.lines().map(str::trim).filter(|step| !step.is_empty()) {
            let (wire, (sql, wanted)) =
                (&mut wires[usize::from(step.starts_with('B'))], step[3..].split_once(" =>").unwrap());
            match sql {
                "resumes" => {}
                "all" => wire.query("SELECT * FROM t ORDER BY id").flush(),
                sql => wire.query(sql).flush(),
            }
            let found = if wanted == " waits" && wire.is_silent_for(Duration::from_millis(100)) {
                "waits".into()
            } else {
                answer(wire)
            };
            assert_eq!(found, wanted.trim(), "{step}, at {level} on {table_type}");
        }
    }
}

#[test]
fn g0_write_cycles() {
    play(
        &[READ_COMMITTED],
        "A: UPDATE t SET v = 11 WHERE id = 1 => UPDATE 1
         B: UPDATE t SET v = 12 WHERE id = 1 => waits
         A: UPDATE t SET v = 21 WHERE id = 2 => UPDATE 1
         A: COMMIT => COMMIT
         B: resumes => UPDATE 1
         A: all => 1|11 2|21
         B: UPDATE t SET v = 22 WHERE id = 2 => UPDATE 1
         B: COMMIT => COMMIT
         A: all => 1|12 2|22",
    );
}

#[test]
fn g1a_aborted_and_g1b_intermediate_reads() {
    play(
        &[READ_COMMITTED],
        "A: UPDATE t SET v = 101 WHERE id = 1 => UPDATE 1
         B: all => 1|10 2|20
         A: ROLLBACK; BEGIN => ROLLBACK BEGIN
         B: all => 1|10 2|20
         A: UPDATE t SET v = 101 WHERE id = 1 => UPDATE 1
         B: all => 1|10 2|20
         A: UPDATE t SET v = 11 WHERE id = 1; COMMIT => UPDATE 1 COMMIT
         B: all => 1|11 2|20",
    );
}

#[test]
fn g1c_circular_information_flow() {
    play(
        &[READ_COMMITTED, REPEATABLE_READ],
        "A: UPDATE t SET v = 11 WHERE id = 1 => UPDATE 1
         B: UPDATE u SET v = 22 => UPDATE 1
         A: SELECT v FROM u => 0
         B: all => 1|10 2|20
         A: COMMIT => COMMIT
         B: COMMIT => COMMIT",
    );
}

#[test]
fn otv_an_observed_transaction_does_not_vanish() {
    play(
        &[READ_COMMITTED],
        "A: UPDATE t SET v = v + 1; COMMIT => UPDATE 2 COMMIT
         B: UPDATE t SET v = 12 WHERE id = 1 => UPDATE 1
         A: all => 1|11 2|21
         B: UPDATE t SET v = 18 WHERE id = 2 => UPDATE 1
         A: all => 1|11 2|21
         B: COMMIT => COMMIT
         A: all => 1|12 2|18",
    );
}

#[test]
fn pmp_predicate_many_preceders() {
    let read = |seen: &str| {
        format!(
            "A: SELECT * FROM t WHERE v = 30 =>
             B: INSERT INTO t VALUES (3, 30); COMMIT => INSERT 0 1 COMMIT
             A: SELECT * FROM t WHERE v % 3 = 0 => {seen}"
        )
    };
    play(&[READ_COMMITTED], &read("3|30"));
    play(&[REPEATABLE_READ, SERIALIZABLE], &read(""));
    play(
        &[REPEATABLE_READ, SERIALIZABLE],
        "A: UPDATE t SET v = v + 10 => UPDATE 2
         B: DELETE FROM t WHERE v = 20 => waits
         A: COMMIT => COMMIT
         B: resumes => 40001",
    );
}

#[test]
fn p4_lost_update() {
    let steps = |outcome: &str, end: &str| {
        format!(
            "A: SELECT v FROM t WHERE id = 1 => 10
             B: SELECT v FROM t WHERE id = 1 => 10
             A: UPDATE t SET v = v + 1 WHERE id = 1 => UPDATE 1
             B: UPDATE t SET v = v + 1 WHERE id = 1 => waits
             A: COMMIT => COMMIT
             B: resumes => {outcome}
             B: END; SELECT v FROM t WHERE id = 1 => {end}"
        )
    };
    play(&[READ_COMMITTED], &steps("UPDATE 1", "12"));
    play(&[REPEATABLE_READ, SERIALIZABLE], &steps("40001", "11"));
}

#[test]
fn g_single_read_skew_also_across_tables() {
    play(
        &[REPEATABLE_READ, SERIALIZABLE],
        "A: SELECT v FROM t WHERE id = 1 => 10
         B: UPDATE t SET v = v - 2; UPDATE u SET v = 4; COMMIT => UPDATE 2 UPDATE 1 COMMIT
         A: SELECT v FROM t WHERE id = 2 => 20
         A: SELECT v FROM u => 0
         A: DELETE FROM t WHERE v = 20 => 40001",
    );
}

#[test]
fn g2_item_write_skew() {
    let steps = |outcome: &str| {
        format!(
            "A: SELECT sum(v) FROM (TABLE t UNION ALL TABLE u) both_tables => 30
             B: SELECT sum(v) FROM (TABLE t UNION ALL TABLE u) both_tables => 30
             A: UPDATE t SET v = -20 WHERE id = 1 => UPDATE 1
             B: UPDATE u SET v = -30 => UPDATE 1
             A: COMMIT => COMMIT
             B: COMMIT => {outcome}"
        )
        .replace("TABLE", "SELECT * FROM")
    };
    play(&[REPEATABLE_READ], &steps("COMMIT"));
    play(&[SERIALIZABLE], &steps("40001"));
}

#[test]
fn g2_anti_dependency_cycles() {
    let steps = |outcome: &str| {
        format!(
            "A: SELECT * FROM t WHERE v % 3 = 0 =>
             B: SELECT * FROM t WHERE v % 3 = 0 =>
             A: INSERT INTO t VALUES (3, 30) => INSERT 0 1
             B: INSERT INTO t VALUES (4, 42) => INSERT 0 1
             A: COMMIT => COMMIT
             B: COMMIT => {outcome}"
        )
    };
    play(&[REPEATABLE_READ], &steps("COMMIT"));
    play(&[SERIALIZABLE], &steps("40001"));
}

#[test]
fn one_key_is_never_inserted_twice() {
    play(
        &[READ_COMMITTED, REPEATABLE_READ],
        "A: INSERT INTO t VALUES (3, 1) => INSERT 0 1
         B: INSERT INTO t VALUES (3, 2) => INSERT 0 1
         A: COMMIT => COMMIT
         B: COMMIT => 23505
         B: all => 1|10 2|20 3|1",
    );
}

#[test]
fn a_deadlock_fails_one_and_frees_the_other() {
    play(
        &[READ_COMMITTED],
        "A: UPDATE t SET v = 0 => UPDATE 2
         B: UPDATE u SET v = 1 => UPDATE 1
         A: UPDATE u SET v = 2 => waits
         B: UPDATE t SET v = 3 => 40P01
         A: resumes => UPDATE 1
         A: COMMIT => COMMIT
         B: COMMIT => ROLLBACK",
    );
}

#[test]
fn ddl_waits_for_writers_and_shows_at_its_commit() {
    play(
        &[READ_COMMITTED],
        "A: INSERT INTO t VALUES (3, 30) => INSERT 0 1
         B: ALTER TABLE t ADD COLUMN w int DEFAULT 7 => waits
         A: COMMIT => COMMIT
         B: resumes => ALTER TABLE
         B: CREATE TABLE IF NOT EXISTS w AS SELECT 1; DROP TABLE u => SELECT 1 DROP TABLE
         A: all => 1|10 2|20 3|30
         A: SELECT * FROM w => 42P01
         A: INSERT INTO u VALUES (2, 2) => waits
         B: COMMIT => COMMIT
         A: resumes => 42P01
         A: all => 1|10|7 2|20|7 3|30|7
         A: DROP TABLE w => DROP TABLE",
    );
}
