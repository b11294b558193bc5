use crate::support::{Server, Wire};

fn with_table(server: &Server) -> Wire {
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (id int PRIMARY KEY, name varchar(5), price numeric(6,2) DEFAULT 1, v vector(2))");
    wire
}

fn run(wire: &mut Wire, statement: &str, values: &[&str]) -> String {
    let values = Vec::from_iter(values.iter().map(|value| (0, value.as_bytes())));
    wire.bind("", statement, &values, &[]).execute("", 0).sync().transcript()
}

#[test]
fn parameters_take_their_columns_types_and_are_checked_by_the_columns() {
    let server = Server::start();
    let mut wire = with_table(&server);
    wire.parse("s", "INSERT INTO t VALUES ($1, $2, $3, $4) RETURNING name, price", &[20]).describe('S', "s");
    assert_eq!(wire.sync().transcript(), "parsed; parameters [20, 1043, 1700, 16384]; columns name|price; ready I");
    assert_eq!(run(&mut wire, "s", &["1", "a", "1.239", "[1,0]"]), "bound; row a|1.24; INSERT 0 1; ready I");
    for (values, code) in [
        (["3000000000", "a", "1", "[1,0]"], "22003"),
        (["2", "too long", "1", "[1,0]"], "22001"),
        (["2", "a", "1", "[1,0,0]"], "22000"),
    ] {
        let transcript = run(&mut wire, "s", &values);
        assert!(transcript.contains(&format!("ERROR {code}")), "{transcript}");
    }
}

#[test]
fn each_run_of_a_prepared_change_has_its_own_values() {
    let server = Server::start();
    let mut wire = with_table(&server);
    let statements = [
        ("insert", "INSERT INTO t (id, name) VALUES ($1, $2), ($1 + 10, coalesce(nullif($2, 'a'), 'none'))"),
        ("update", "UPDATE t SET price = price + $2, name = CASE WHEN $3 IS NULL THEN 'x' ELSE name END WHERE id = $1"),
        (
            "upsert",
            "INSERT INTO t (id) VALUES ($1) ON CONFLICT (id) DO UPDATE SET price = t.price * $2 WHERE t.id < $3",
        ),
        (
            "merge",
            "MERGE INTO t USING (VALUES ($1::int)) s (n) ON id = n
             WHEN MATCHED AND n = ANY ($2) THEN UPDATE SET v = $3 WHEN NOT MATCHED THEN INSERT (id) VALUES (n)",
        ),
        ("delete", "DELETE FROM t WHERE id = ANY ($1) RETURNING id + $2"),
    ];
    for (name, sql) in statements {
        assert_eq!(wire.parse(name, sql, &[]).sync().transcript(), "parsed; ready I");
    }
    for (statement, values, expected) in [
        ("insert", &["1", "a"][..], "INSERT 0 2"),
        ("insert", &["2", "b"], "INSERT 0 2"),
        ("update", &["1", "0.5", ""], "UPDATE 1"),
        ("update", &["2", "2", ""], "UPDATE 1"),
        ("update", &["3", "2", ""], "UPDATE 0"),
        ("upsert", &["1", "2", "1"], "INSERT 0 0"),
        ("upsert", &["2", "3", "9"], "INSERT 0 1"),
        ("upsert", &["3", "4", "9"], "INSERT 0 1"),
        ("merge", &["1", "{1,2}", "[1,1]"], "MERGE 1"),
        ("merge", &["2", "{1}", "[2,2]"], "MERGE 0"),
        ("merge", &["4", "{}", "[4,4]"], "MERGE 1"),
        ("delete", &["{3,5}", "100"], "row 103; DELETE 1"),
        ("delete", &["{12}", "200"], "row 212; DELETE 1"),
    ] {
        assert_eq!(run(&mut wire, statement, values), format!("bound; {expected}; ready I"), "{statement} {values:?}");
    }
    let rows = wire.rows("SELECT concat_ws(' ', id, name, price, v) FROM t ORDER BY id");
    assert_eq!(rows, ["1 a 1.50 [1,1]", "2 b 9.00", "4 1.00", "11 none 1.00"]);
}

#[test]
fn a_prepared_insert_follows_changes_to_defaults_and_settings() {
    let server = Server::start();
    let mut wire = with_table(&server);
    wire.parse("s", "INSERT INTO t (id) VALUES ($1) RETURNING price", &[]).sync().replies();
    assert_eq!(run(&mut wire, "s", &["1"]), "bound; row 1.00; INSERT 0 1; ready I");
    wire.rows("ALTER TABLE t ALTER price SET DEFAULT 2");
    wire.rows("SET hoodie.spark.sql.insert.into.operation = upsert");
    assert_eq!(run(&mut wire, "s", &["1"]), "bound; row 2.00; INSERT 0 1; ready I");
    assert_eq!(wire.rows("SELECT count(*) FROM t"), ["1"]);
}

/// A change computes its expressions outside DataFusion's plans, so a query is their plain twin.
#[test]
fn a_change_computes_what_a_query_does() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows(
        "CREATE TABLE t AS SELECT n AS id, nullif(n * 7919 % 11, 3) - 5 AS a, nullif(md5(n::text), md5('4')) AS s,
         (n * 31 % 17 / 4.0)::numeric(6,2) AS d, n % 5 / 3::float8 AS f, date '2024-02-20' + n AS day,
         ARRAY[n % 3, nullif(n % 4, 0)] AS list FROM generate_series(1, 60) AS n",
    );
    wire.rows("SET TIME ZONE 'Asia/Kolkata'");
    wire.rows("BEGIN");
    for expr in [
        "coalesce(a, $1) + id",
        "CASE WHEN a <> 0 THEN $1 / a END",
        "a <> 0 AND $1 / a > 0 OR s IS NULL",
        "a IN (1, $1, NULL), a NOT IN (-1, 0, 2, 4), a = ANY (list), a BETWEEN -1 AND $1",
        "greatest(a, $1), least(d, f), nullif(a, $1), a IS DISTINCT FROM $1",
        "round(d * $1, 1), d::int, sqrt(f), abs(a), power(f, 2), f::real",
        "left(s, $1) || upper(s), s LIKE '%a_', s ~ '^[0-7]', s::varchar(3), strpos(s, 'a'), replace(s, 'a', '')",
        "day + $1, day::timestamptz, extract(dow FROM day), date_trunc('month', day), to_char(day, 'DD Mon')",
        "now() + interval '1 day' * $1, current_date - day, current_user",
        "list[1] + $1, list || a, cardinality(list), ARRAY[f, d]::vector",
        "(SELECT max(id) FROM t) - $1, EXISTS (SELECT FROM t u WHERE u.id < t.a), a IN (SELECT id FROM t)",
    ] {
        let mut rows = |sql: String| {
            wire.parse("", &sql, &[23]).sync().replies();
            let transcript = run(&mut wire, "", &["3"]);
            let mut rows =
                Vec::from_iter(transcript.split("; ").filter(|part| part.starts_with("row")).map(String::from));
            assert_eq!(rows.len(), 60, "{sql}: {transcript}");
            rows.sort();
            rows
        };
        let selected = rows(format!("SELECT id, {expr} FROM t"));
        assert_eq!(rows(format!("UPDATE t SET id = id RETURNING id, {expr}")), selected, "{expr}");
    }
}
