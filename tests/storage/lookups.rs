use crate::support::{Server, Wire};

const INT2: u32 = 21;
const INT8: u32 = 20;

fn run(wire: &mut Wire, sql: &str, oids: &[u32], values: &[&str]) -> String {
    let values = Vec::from_iter(values.iter().map(|value| (0, value.as_bytes())));
    wire.parse("", sql, oids).bind("", "", &values, &[]).execute("", 0).sync().transcript()
}

/// Drivers choose a parameter's type by its value, or by their own language's.
#[test]
fn parameters_of_any_integer_type_use_the_key() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (id int, name text) USING hudi TBLPROPERTIES (primaryKey = 'id')");
    wire.rows("INSERT INTO t SELECT n, 'n' || n FROM generate_series(0, 4000, 2) n");
    wire.rows("INSERT INTO t SELECT n, 'n' || n FROM generate_series(1, 4000, 2) n");
    let cases: [(&str, &[u32], &[&str]); 7] = [
        ("WHERE id = $1", &[], &["7"]),
        ("WHERE id = $1", &[INT2], &["7"]),
        ("WHERE $1 = id", &[INT8], &["7"]),
        ("WHERE id IN ($1, $2, $3, $4)", &[INT8; 4], &["7", "-1", "4294967304", "7"]),
        ("WHERE id = ANY ($1)", &[], &["{7,-1,NULL}"]),
        ("JOIN unnest($1::bigint[]) few (id) USING (id)", &[], &["{7,4294967304}"]),
        ("JOIN (VALUES ($1::int), ($2)) few (id) USING (id)", &[], &["7", "-1"]),
    ];
    for (clause, oids, values) in cases {
        let query = format!("SELECT name FROM t {clause}");
        assert_eq!(run(&mut wire, &query, oids, values), "parsed; bound; row n7; SELECT 1; ready I", "{query}");
        let plan = run(&mut wire, &format!("EXPLAIN ANALYZE {query}"), oids, values);
        assert!(plan.contains("pruned_by_index=1") && plan.contains("selected=1;"), "{plan}");
    }
    let beyond = run(&mut wire, "SELECT name FROM t WHERE id = $1", &[INT8], &["4294967303"]);
    assert_eq!(beyond, "parsed; bound; SELECT 0; ready I");
}

#[test]
fn a_join_of_large_tables_uses_keys_that_turn_out_to_be_few() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE a AS SELECT n AS id, -n AS rank FROM generate_series(1, 400000) n");
    wire.rows("CREATE TABLE b AS SELECT n AS id FROM generate_series(1, 140000) n");
    let join = "SELECT count(*) FROM a JOIN b USING (id) WHERE rank";
    assert_eq!(wire.rows(&format!("{join} > -10")), ["9"]);
    assert_eq!(wire.rows(&format!("{join} < -10")), ["139990"]);
    // With no index, the keys still prune by statistics.
    let plan = wire.rows(&format!("EXPLAIN ANALYZE {join} > -10")).join("\n");
    assert!(plan.contains("Row groups: total=2 pruned_by_statistics=1"), "{plan}");
}
