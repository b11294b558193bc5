//! Every type through a table and back, by each way in and out.

use crate::support::{Reply, Server};

/// A type, and a value as PostgreSQL prints it.
const VALUES: [(&str, &str); 28] = [
    ("boolean", "t"),
    ("tinyint", "-128"),
    ("smallint", "-32768"),
    ("integer", "2147483647"),
    ("bigint", "-9223372036854775808"),
    ("real", "1.5e-07"),
    ("double precision", "-Infinity"),
    ("numeric", "-12345.000000000000000001"),
    ("numeric(6,2)", "1.50"),
    ("text", "héllo"),
    ("varchar(3)", "ab "),
    ("char(3)", "a  "),
    ("bytea", "\\x00ff"),
    ("date", "0044-03-15 BC"),
    ("time", "23:59:59.999999"),
    ("timestamp without time zone", "1969-12-31 23:59:59.5"),
    ("timestamptz", "2024-02-29 12:00:00+00"),
    ("interval", "1 year 2 mons -3 days +04:05:06"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", "{\"b\":1, \"a\":2}"),
    ("jsonb", "{\"a\": 2.0, \"b\": [1]}"),
    ("vector", "[1,2,3]"),
    ("vector(2)", "[0.1,-2]"),
    ("vector(2, double)", "{0.1,1e+300}"),
    ("vector(2, int8)", "[-128,127]"),
    ("int[]", "{1,NULL}"),
    ("text[]", "{\"a b\",\"\"}"),
    ("numeric(6,2)[]", "{}"),
];

#[test]
fn every_type_survives_text_and_binary_parameters_copy_and_a_restart() {
    let mut server = Server::start();
    let mut wire = server.wire();
    let columns = Vec::from_iter(VALUES.iter().enumerate().map(|(index, (ty, _))| format!("c{index} {ty}")));
    let markers = Vec::from_iter((1..=VALUES.len()).map(|number| format!("${number}")));
    wire.rows(&format!("CREATE TABLE t ({})", columns.join(", ")));
    let insert = format!("INSERT INTO t VALUES ({})", markers.join(", "));
    assert_eq!(wire.parse("insert", &insert, &[]).sync().transcript(), "parsed; ready I");
    let inserted = "bound; INSERT 0 1; ready I";

    let texts = VALUES.map(|(_, text)| (0, text.as_bytes()));
    assert_eq!(wire.bind("", "insert", &texts, &[]).execute("", 0).sync().transcript(), inserted);

    let replies = wire.parse("", "SELECT * FROM t", &[]).bind("", "", &[], &[1]).execute("", 0).sync().replies();
    let Reply::Row(row) = &replies[2] else { panic!("{replies:?}") };
    let binaries = Vec::from_iter(row.iter().map(|value| (1, value.as_deref().unwrap())));
    assert_eq!(wire.bind("", "insert", &binaries, &[]).execute("", 0).sync().transcript(), inserted);

    let mut data = super::copy::BINARY_HEADER.to_vec();
    data.extend(super::copy::binary_row(row.iter().map(Option::as_deref)));
    data.extend(super::copy::binary_row(row.iter().map(|_| None)));
    wire.query("COPY t FROM STDIN (FORMAT binary)").send('d', &data).send('c', &[]);
    assert_eq!(wire.transcript(), "copy in; COPY 2; ready I");

    let line = VALUES.map(|(_, text)| text.replace('\\', "\\\\")).join("\t");
    wire.query("COPY t FROM STDIN").send('d', line.as_bytes()).send('c', &[]);
    assert_eq!(wire.transcript(), "copy in; COPY 1; ready I");

    server.restart();
    let mut expected = vec![VALUES.map(|(_, text)| text).join("|"); 4];
    expected.push(["NULL"; VALUES.len()].join("|"));
    assert_eq!(server.wire().rows("SELECT * FROM t ORDER BY c3"), expected);
}
