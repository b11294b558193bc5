//! Searches with parameters, and over more data than the server may hold.

use tokio_postgres::types::ToSql;

use super::files_in;
use crate::support::Server;

#[tokio::test]
async fn every_argument_may_be_a_parameter() {
    let server = Server::start();
    let client = server.connect().await;
    let table = "CREATE TABLE t AS SELECT n AS id, ARRAY[n, 0]::vector(2) AS e FROM generate_series(1, 50) n";
    client.batch_execute(table).await.unwrap();
    let sql = "SELECT id FROM hudi_vector_search('t', 'e', $1::float8[], $2, $3, 'brute_force', $4, $5) WHERE id <> $6";
    let search = client.prepare(sql).await.unwrap();
    for (near, k, filter, limit, wanted) in [
        (10.1, 3, None, None, vec![10, 9]),
        (20.1, 3, Some("id % 2 = 0"), None, vec![20, 22, 18]),
        (30.1, 9, Some(""), Some(1.0), vec![30, 31]),
    ] {
        let rows = client.query(&search, &[&vec![near, 0.0], &k, &"l2", &filter, &limit, &11]).await.unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get::<_, i32>(0))), wanted);
    }
    let like = "SELECT id FROM hudi_vector_search('t', 'e', (SELECT e FROM t WHERE id = $1), 1, 'l2')";
    let like = client.prepare(like).await.unwrap();
    for id in [5, 6] {
        assert_eq!(client.query_one(&like, &[&id]).await.unwrap().get::<_, i32>(0), id);
    }
}

#[tokio::test]
async fn a_prepared_statement_sees_later_rows_and_prunes_by_its_parameters() {
    let server = Server::start();
    let client = server.connect().await;
    client.batch_execute("CREATE TABLE t AS SELECT 1 AS id").await.unwrap();
    let count = client.prepare("SELECT count(*) FROM t WHERE id >= $1").await.unwrap();
    assert_eq!(client.query_one(&count, &[&1]).await.unwrap().get::<_, i64>(0), 1);
    client.batch_execute("INSERT INTO t VALUES (2), (3)").await.unwrap();
    assert_eq!(client.query_one(&count, &[&1]).await.unwrap().get::<_, i64>(0), 3);
    assert_eq!(client.query_one(&count, &[&3]).await.unwrap().get::<_, i64>(0), 1);

    for (value, parameter) in [("$1", &3i32 as &(dyn ToSql + Sync)), ("$1::bigint", &3i64)] {
        let sql = format!("EXPLAIN ANALYZE SELECT * FROM t WHERE id = {value}");
        let lines = client.query(&sql, &[parameter]).await.unwrap();
        assert_eq!(lines[1].get::<_, &str>(0), "  Files: total=2 pruned_by_partition=0 pruned_by_statistics=1");
    }

    client.batch_execute("DROP TABLE t; CREATE TABLE t AS SELECT 9 AS id").await.unwrap();
    assert_eq!(client.query_one(&count, &[&4]).await.unwrap().get::<_, i64>(0), 1);
}

/// 160 MB of vectors, whose codes alone are more than the cache of a 64 MB server.
#[test]
fn a_table_larger_than_memory_gives_the_same_answers() {
    let roomy = Server::start();
    let mut tight = roomy.beside();
    tight.arguments.extend(["--memory".into(), "64MB".into()]);
    tight.restart();

    let mut wire = tight.wire();
    wire.rows("CREATE TABLE t (id int, e vector(1024)) USING hudi; CREATE TABLE q (e vector(1024)) USING hudi");
    wire.query("COPY t FROM STDIN (FORMAT binary)").receive();
    wire.send('d', b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0");
    let pool: Vec<u8> = (0..50_000u64).flat_map(|n| ((n * n % 10_007 * n % 1009) as f32).to_be_bytes()).collect();
    for id in 0..40_000 {
        let head =
            [&[0, 2, 0, 0, 0, 4][..], &(id as i32).to_be_bytes(), &4100i32.to_be_bytes(), &[4, 0, 0, 0]].concat();
        wire.send('d', &[&head, &pool[id * 4..][..4096]].concat()).flush();
    }
    assert_eq!(wire.send('d', &[255, 255]).send('c', &[]).transcript(), "COPY 40000; ready I");
    assert_eq!(files_in(tight.warehouse(), ".parquet").len(), 2);
    wire.rows("INSERT INTO q SELECT e FROM t WHERE id IN (3, 39990)");

    let single = "hudi_vector_search('t', 'e', (SELECT e FROM t WHERE id = 39000), 5, 'l2'";
    for search in [
        format!("{single})"),
        format!("{single}, filter => 'id % 7 = 3')"),
        "hudi_vector_search_batch('t', 'e', 'q', 'e', 5)".into(),
    ] {
        let sql = format!("SELECT id, _hudi_distance FROM {search}");
        let rows = wire.rows(&sql);
        assert_eq!(rows, roomy.wire().rows(&sql));
        assert!(rows.iter().any(|row| row == "39000|0" || row.starts_with("39990|")), "{rows:?}");
    }
}
