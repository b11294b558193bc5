use crate::support::{Reply, Server, Wire};

fn with_table(server: &Server) -> Wire {
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (id int, name varchar(5), price numeric(6,2), v vector(2)) USING hudi");
    wire.rows("INSERT INTO t VALUES (1, 'a', 1.5, '[1,0]'), (2, 'b', 2.5, '[0,1]'), (3, 'c', NULL, '[1,1]')");
    wire
}

#[test]
fn describe_gives_parameter_types_modifiers_and_formats() {
    let server = Server::start();
    let mut wire = with_table(&server);
    wire.parse("s", "SELECT * FROM t WHERE id = $1 AND id < $2", &[0, 20]).describe('S', "s");
    assert_eq!(wire.sync().transcript(), "parsed; parameters [23, 20]; columns id|name|price|v; ready I");

    wire.bind("", "s", &[(0, b"2"), (1, &9_i64.to_be_bytes())], &[1, 0, 0, 1]).describe('P', "").execute("", 0);
    let replies = wire.sync().replies();
    let Reply::Columns(fields) = &replies[1] else { panic!("{replies:?}") };
    let described = Vec::from_iter(fields.iter().map(|field| (field.oid, field.modifier, field.format)));
    assert_eq!(described, [(23, -1, 1), (1043, 9, 0), (1700, (6 << 16 | 2) + 4, 0), (16_384, 2, 1)]);
    assert_eq!(replies[2].to_string(), "row 0x00000002|b|2.50|0x00020000000000003f800000");

    wire.parse("", "INSERT INTO t (id, v) VALUES ($1, $2)", &[]).describe('S', "");
    assert_eq!(wire.sync().transcript(), "parsed; parameters [23, 16384]; no data; ready I");
}

#[test]
fn a_query_vector_comes_as_text_or_binary() {
    let server = Server::start();
    let mut wire = with_table(&server);
    let search = "SELECT id FROM hudi_vector_search('t', 'v', $1, 1)";
    wire.parse("vector", search, &[]).parse("array", search, &[1022]).sync().replies();
    let binary = hex::decode("00020000000000003f800000").unwrap();
    let array = "0000000100000000000002bd0000000200000001000000080000000000000000000000083ff0000000000000";
    let array = hex::decode(array).unwrap();
    for (statement, value) in
        [("vector", (0, &b"[0,1]"[..])), ("vector", (0, b"{0,1}")), ("vector", (1, &binary)), ("array", (1, &array))]
    {
        wire.bind("", statement, &[value], &[]).execute("", 0);
        assert_eq!(wire.sync().transcript(), "bound; row 2; SELECT 1; ready I");
    }
    let refusal = wire.bind("", "vector", &[(0, b"[1,2,3]")], &[]).execute("", 0).sync().transcript();
    assert!(refusal.contains("ERROR 22000") && refusal.contains("expected 2 dimensions, got 3"), "{refusal}");
}

#[test]
fn portals_suspend_and_last_as_long_as_their_transaction() {
    let server = Server::start();
    let mut wire = with_table(&server);
    wire.parse("s", "SELECT id FROM t ORDER BY id", &[]).bind("p", "s", &[], &[]).execute("p", 2);
    assert_eq!(wire.sync().transcript(), "parsed; bound; row 1; row 2; suspended; ready I");
    assert_eq!(wire.execute("p", 2).sync().transcript(), "ERROR 34000 portal \"p\" does not exist; ready I");

    wire.rows("BEGIN");
    wire.bind("p", "s", &[], &[]).bind("q", "s", &[], &[]).execute("p", 1).execute("q", 3);
    assert_eq!(wire.sync().transcript(), "bound; bound; row 1; suspended; row 1; row 2; row 3; suspended; ready T");
    wire.execute("p", i32::MAX).execute("q", 0).execute("q", 0);
    assert_eq!(wire.sync().transcript(), "row 2; row 3; SELECT 2; SELECT 0; SELECT 0; ready T");
    assert_eq!(wire.bind("p", "s", &[], &[]).sync().transcript(), "ERROR 42P03 cursor \"p\" already exists; ready E");
    assert!(wire.execute("q", 0).sync().transcript().starts_with("ERROR 25P02"));
}

#[test]
fn an_error_skips_the_pipeline_up_to_its_sync() {
    let server = Server::start();
    let mut wire = with_table(&server);
    wire.parse("s", "INSERT INTO t (id) VALUES ($1)", &[]);
    wire.bind("", "s", &[(0, b"x")], &[]).execute("", 0).bind("", "s", &[(0, b"4")], &[]).execute("", 0).sync();
    wire.bind("", "s", &[(0, b"5")], &[]).execute("", 0).execute("", 0).sync();
    assert_eq!(
        wire.transcript(),
        "parsed; ERROR 22P02 parameter $1: invalid input syntax for type integer: \"x\"; ready I"
    );
    assert_eq!(wire.transcript(), "bound; INSERT 0 1; ERROR 55000 portal \"\" cannot be run; ready I");
    assert_eq!(wire.rows("SELECT id FROM t WHERE id = 4"), [""; 0]);
}

#[test]
fn replies_and_errors_come_without_a_sync() {
    let server = Server::start();
    let mut wire = server.wire();
    assert_eq!(wire.parse("", "SELECT 1", &[]).send('H', &[]).receive().to_string(), "parsed");
    assert!(wire.parse("", "SELEC", &[]).send('H', &[]).receive().to_string().starts_with("ERROR 42601"));
    assert_eq!(wire.sync().transcript(), "ready I");
}

#[test]
fn statements_are_named_closed_and_deallocated() {
    let server = Server::start();
    let mut wire = server.wire();
    let missing = "ERROR 26000 prepared statement \"s\" does not exist; ready I";
    wire.parse("s", "SELECT 1", &[]).parse("s", "SELECT 2", &[]);
    assert_eq!(wire.sync().transcript(), "parsed; ERROR 42P05 prepared statement \"s\" already exists; ready I");
    assert!(wire.bind("", "s", &[(0, b"1")], &[]).sync().transcript().starts_with("ERROR 08P01"));
    assert!(wire.bind("", "s", &[], &[0, 1]).sync().transcript().starts_with("ERROR 08P01"));
    assert_eq!(wire.send('C', b"Ss\0").describe('S', "s").sync().transcript(), format!("closed; {missing}"));

    wire.parse("s", "SELECT 1", &[]).sync().replies();
    assert_eq!(wire.query("DEALLOCATE s").transcript(), "DEALLOCATE; ready I");
    assert_eq!(wire.query("DEALLOCATE s").transcript(), missing);

    assert!(wire.parse("", "SELECT 1; SELECT 2", &[]).sync().transcript().starts_with("ERROR 42601"));
    assert!(wire.parse("", "SELECT $1", &[600]).sync().transcript().starts_with("ERROR 0A000"));
    wire.parse("", "", &[]).bind("", "", &[], &[]).describe('P', "").execute("", 0);
    assert_eq!(wire.sync().transcript(), "parsed; bound; no data; empty; ready I");
}

#[tokio::test]
async fn a_driver_pipelines_prepared_statements() {
    let server = Server::start();
    let client = server.connect().await;
    let statement = client.prepare("SELECT $1::bigint + 1, $2::text").await.unwrap();
    let ask = async |number: i64| client.query_one(&statement, &[&number, &None::<&str>]).await.unwrap();
    let rows = futures::future::join_all((0..200).map(ask)).await;
    assert!(
        rows.iter().map(|row| (row.get::<_, i64>(0), row.get::<_, Option<&str>>(1))).eq((1..=200).map(|n| (n, None)))
    );
}
