use crate::support::Server;

#[test]
fn statements_run_in_order_up_to_the_first_error() {
    let server = Server::start();
    let mut wire = server.wire();
    assert_eq!(
        wire.query("SELECT 1 AS a, NULL AS b; SELECT 2 AS c WHERE false;").transcript(),
        "columns a|b; row 1|NULL; SELECT 1; columns c; SELECT 0; ready I"
    );
    assert_eq!(
        wire.query("SELECT 1 AS a; SELECT * FROM missing; SELECT 3").transcript(),
        "columns a; row 1; SELECT 1; ERROR 42P01 relation \"missing\" does not exist; ready I"
    );
    assert_eq!(wire.query(" ; -- nothing").transcript(), "empty; ready I");
    assert!(wire.query("SELECT $1::int").transcript().starts_with("ERROR 42P02"));
}

#[test]
fn status_settings_and_notices_are_reported() {
    let server = Server::start();
    let mut wire = server.wire();
    assert_eq!(wire.query("SET TimeZone = 'Asia/Tokyo'").transcript(), "SET; TimeZone=Asia/Tokyo; ready I");
    let skipped = wire.query("DROP TABLE IF EXISTS missing").transcript();
    assert!(skipped.starts_with("NOTICE 00000") && skipped.ends_with("; DROP TABLE; ready I"), "{skipped}");

    assert_eq!(wire.query("BEGIN").transcript(), "BEGIN; ready T");
    assert!(wire.query("SELEC").transcript().ends_with("ready E"));
    assert!(wire.query("SELECT 1").transcript().starts_with("ERROR 25P02"));
    assert_eq!(wire.query("ROLLBACK").transcript(), "ROLLBACK; ready I");
}

#[test]
fn large_statements_and_results_arrive_whole() {
    let server = Server::start();
    let mut wire = server.wire();
    let text = "x".repeat(3 << 20);
    assert!(wire.rows(&format!("SELECT '{text}' AS long")) == [text]);
    let numbers = wire.rows("SELECT * FROM generate_series(1, 100000) ORDER BY 1");
    assert!(numbers.into_iter().eq((1..=100_000).map(|number| number.to_string())));
}

#[test]
fn a_malformed_message_ends_at_most_its_own_connection() {
    let server = Server::start();
    let mut wire = server.wire();
    assert_eq!(
        wire.send('Q', b"SELECT '\xff'\0").transcript(),
        "ERROR 22021 invalid byte sequence for encoding \"UTF8\": 0xff; ready I"
    );
    for tag in ['P', 'B', 'D', 'E', 'C'] {
        assert_eq!(wire.send(tag, b"\0").sync().transcript(), "ERROR 08P01 invalid message format; ready I");
    }
    assert_eq!(server.wire().send('?', &[]).transcript(), "FATAL 08P01 invalid frontend message type 63; hung up");
    for header in [b"Q\0\0\0\x03", b"Q\x7f\xff\xff\xff", b"S\0\x01\0\0"] {
        assert_eq!(server.wire().raw(header).transcript(), "FATAL 08P01 invalid message length; hung up");
    }
    assert_eq!(wire.rows("SELECT 1"), ["1"]);
}
