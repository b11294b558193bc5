//! Many writers at once, on one server and on two.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::storage::{error_of, files_in};
use crate::support::{Reply, Server, Wire};

/// Two connections to each of two servers, each on a thread. Gives what each returned.
fn on_two_servers<T: Send>(first: &Server, work: impl Fn(&mut Wire) -> T + Sync) -> Vec<T> {
    let second = first.beside();
    let work = &work;
    thread::scope(|scope| {
        let threads = [first.wire(), first.wire(), second.wire(), second.wire()]
            .map(|mut wire| scope.spawn(move || work(&mut wire)));
        threads.map(|thread| thread.join().unwrap()).into()
    })
}

#[test]
fn of_those_who_insert_one_key_exactly_one_succeeds() {
    let server = Server::start();
    server.wire().rows("CREATE TABLE t (id int PRIMARY KEY)");
    let wins = on_two_servers(&server, |wire| {
        let outcomes = (0..30).map(|id| wire.query(&format!("INSERT INTO t VALUES ({id})")).transcript());
        outcomes
            .filter(|outcome| !outcome.starts_with("ERROR 23505"))
            .inspect(|outcome| assert_eq!(outcome, "INSERT 0 1; ready I"))
            .count()
    });
    assert_eq!(wins.iter().sum::<usize>(), 30);
    assert_eq!(server.wire().rows("SELECT count(*), count(DISTINCT id) FROM t"), ["30|30"]);
}

#[test]
fn no_increment_is_lost() {
    for table_type in ["cow", "mor"] {
        let server = Server::start();
        server
            .wire()
            .rows(&format!("CREATE TABLE t (id int PRIMARY KEY, n int) TBLPROPERTIES (type = '{table_type}')"));
        let upsert = "INSERT INTO t VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1";
        on_two_servers(&server, |wire| (0..10).for_each(|_| drop(wire.rows(upsert))));
        assert_eq!(server.wire().rows("SELECT * FROM t"), ["1|40"]);
    }
}

#[test]
fn commits_that_wait_for_one_table_share_an_instant() {
    let server = Server::start();
    server.wire().rows("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)");
    let lock = fs::File::open(server.warehouse().join("public/t/.hoodie/.lakewire/lock")).unwrap();
    lock.lock().unwrap();
    let mut wires = [1, 2, 3, 3].map(|id| {
        let mut wire = server.wire();
        wire.rows(&format!("BEGIN; INSERT INTO t VALUES ({id})"));
        assert!(wire.query("COMMIT").is_silent_for(std::time::Duration::from_millis(200)));
        wire
    });
    drop(lock);
    let outcomes = wires.each_mut().map(Wire::transcript);
    assert_eq!(outcomes.iter().filter(|outcome| outcome.starts_with("ERROR 23505")).count(), 1, "{outcomes:?}");
    assert_eq!(server.wire().rows("SELECT count(*), count(DISTINCT _hoodie_commit_time) < 4 FROM t"), ["4|t"]);
}

#[test]
fn a_reader_on_another_server_sees_all_of_a_transfer_or_none() {
    let (server, is_done) = (Server::start(), AtomicBool::new(false));
    let (other, mut wire) = (server.beside(), server.wire());
    wire.rows("CREATE TABLE a AS SELECT 100 AS n; CREATE TABLE b USING hudi AS SELECT 0 AS n");
    thread::scope(|scope| {
        for mut reader in [server.wire(), other.wire()] {
            let is_done = &is_done;
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    assert_eq!(reader.rows("SELECT a.n + b.n FROM a, b"), ["100"]);
                }
            });
        }
        let transfer = "UPDATE a SET n = n - 1; UPDATE b SET n = n + 1";
        let outcomes: Vec<_> = (0..20).map(|_| wire.query(transfer).transcript()).collect();
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(|outcome| outcome == "UPDATE 1; UPDATE 1; ready I"), "{outcomes:?}");
    });
    assert_eq!(other.wire().rows("SELECT * FROM a, b"), ["80|20"]);
}

/// Puts the warehouse back to how a crash between the two tables' commits would have left it.
#[test]
fn a_decided_commit_is_finished_by_the_next_server() {
    let mut server = Server::start();
    server.wire().rows("CREATE TABLE a (n int) USING hudi; CREATE TABLE b (n int) USING hudi");
    server.wire().rows("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)");
    server.kill();
    let folder = server.warehouse().join("public/b/.hoodie");
    let commit = files_in(&folder, ".commit").remove(0);
    fs::rename(&commit, folder.join(".lakewire/prepared").join(commit.file_name().unwrap())).unwrap();
    server.restart();
    assert_eq!(server.wire().rows("SELECT * FROM a, b"), ["1|2"]);
    assert!(commit.exists());
}

#[test]
fn a_write_never_lands_in_a_later_table_of_the_same_name() {
    let server = Server::start();
    let (other, mut wire) = (server.beside(), server.wire());
    wire.rows("CREATE TABLE t (n int)");
    assert!(matches!(wire.query("COPY t FROM STDIN").receive(), Reply::Other('G', _)));
    other.wire().rows("DROP TABLE t");
    other.wire().rows("CREATE TABLE t (n int)");
    assert!(wire.send('d', b"1\n").send('c', &[]).transcript().starts_with("ERROR 40001"));
    assert_eq!(wire.rows("SELECT count(*) FROM t"), ["0"]);
}

#[test]
fn a_large_transaction_spills_reads_its_rows_and_leaves_nothing_when_rolled_back() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (n int) USING hudi");
    for (end, count) in [("ROLLBACK", "0"), ("COMMIT", "139999")] {
        wire.rows("BEGIN; INSERT INTO t SELECT generate_series(1, 140000); DELETE FROM t WHERE n = 5");
        assert_eq!(wire.rows("SELECT count(*) FROM t"), ["139999"]);
        assert!(files_in(server.warehouse(), ".parquet").iter().all(|file| file.parent().unwrap().ends_with("staged")));
        assert!(files_in(server.warehouse(), ".requested").is_empty());
        wire.rows(end);
        assert_eq!(wire.rows("SELECT count(*) FROM t"), [count]);
        assert!(files_in(&server.warehouse().join("public/t/.hoodie"), ".parquet").is_empty());
    }
}

#[test]
fn a_statement_that_waits_can_be_cancelled_and_a_vanished_client_frees_its_tables() {
    let server = Server::start();
    let (mut holder, mut waiter) = (server.wire(), server.wire());
    holder.rows("CREATE TABLE t AS SELECT 1 AS n");
    holder.rows("BEGIN; UPDATE t SET n = 2");
    assert!(waiter.query("DELETE FROM t").is_silent_for(std::time::Duration::from_millis(200)));
    waiter.cancel(0);
    assert!(waiter.transcript().starts_with("ERROR 57014"));
    drop(holder);
    assert_eq!(waiter.rows("UPDATE t SET n = n + 10 RETURNING n"), ["11"]);
    assert!(error_of(&mut waiter, "UPDATE t SET n = 0; SELECT 1 / n FROM t").starts_with("22012"));
    assert_eq!(waiter.rows("SELECT n FROM t"), ["11"]);
}
