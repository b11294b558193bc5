//! Statements that are too deep, too wide or too large are refused, and those just within the limits run.

use crate::support::{Server, Wire};

fn assert_refused(wire: &mut Wire, sql: &str, code: &str) {
    let answer = wire.query(sql).transcript();
    assert!(answer.starts_with(&format!("ERROR {code}")), "{sql:.80}: {answer:.200}");
}

fn numbered(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((1..=count).map(item)).join(separator)
}

fn nested(depth: usize, open: &str, inside: &str, close: &str) -> String {
    format!("{}{inside}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn no_chain_overflows_the_stack() {
    let server = Server::start();
    let mut wire = server.wire();
    for (start, link, end) in [
        ("SELECT 1", " UNION ALL SELECT 1", ""),
        ("SELECT 1, 2", " MINUS SELECT 1, 2", ""),
        ("SELECT '{}'::int", "[]", ""),
        ("CREATE TABLE t (a int", "[]", ")"),
        ("SELECT NULL::", "array<", "int"),
        ("SELECT NULL::", "table(a ", "int"),
        ("SELECT ", "interval ", "'1'"),
        ("SELECT ", "interval day ", "'1'"),
        ("SELECT true", " XOR true", ""),
        ("SELECT true", " OR true", ""),
        ("SELECT true IS DISTINCT FROM true", " AND true", ""),
        ("SELECT 1", " NOT NULL", ""),
        ("SELECT 1", " ISNULL", ""),
        ("SELECT 1", "::int", ""),
        ("SELECT -2", " ^ 1", ""),
        ("SELECT 'a'", " REGEXP 'a'", ""),
        ("SELECT 1", " OVERLAPS 1", ""),
        ("SELECT true", " BETWEEN false AND true", ""),
        ("SELECT * FROM t", " PIVOT(sum(a) FOR b IN (1, 2))", ""),
    ] {
        // Each length is the longest that some kind of chain may have.
        for length in [70, 595, 1490, 2990] {
            let answer = wire.query(&format!("{start}{}{end}", link.repeat(length))).transcript();
            assert!(answer.ends_with("ready I"), "{length} of {link}: {answer:.200}");
        }
        assert_refused(&mut wire, &format!("{start}{}{end}", link.repeat(5000)), "54001");
    }
    let chains_in_chains = nested(40, "(", "true", &(" OR true".repeat(500) + ")"));
    assert_refused(&mut wire, &format!("SELECT {chains_in_chains}"), "54001");
}

#[test]
fn plans_are_bounded() {
    let server = Server::start();
    let mut wire = server.wire();
    let with = |count, body: fn(usize) -> String| {
        let steps = numbered(count, ", ", |step| format!("t{step} AS ({})", body(step - 1)));
        format!("WITH t0 AS (SELECT generate_series(1, 2) AS a), {steps} SELECT sum(a) FROM t{count}")
    };
    let adding: fn(usize) -> String = |before| format!("SELECT a + 1 AS a FROM t{before}");
    assert_eq!(wire.rows(&with(100, adding)), ["203"]);
    assert_refused(&mut wire, &with(3000, adding), "54001");
    assert_refused(&mut wire, &with(40, |t| format!("SELECT a FROM t{t} UNION ALL SELECT a FROM t{t}")), "54001");
    assert_refused(&mut wire, &format!("SELECT 1{}", " EXCEPT SELECT 2".repeat(600)), "54001");
    assert_refused(&mut wire, &format!("SELECT {}", nested(40, "(", "true", " IN (true, NULL, NULL))")), "54001");

    let tables = numbered(3000, ", ", |number| format!("(SELECT 1) t{number}"));
    assert_refused(&mut wire, &format!("SELECT 1 FROM {tables}"), "54000");
    let row = |width| numbered(width, ", ", |number| number.to_string());
    assert_refused(&mut wire, &format!("SELECT ({0}) < ({0})", row(20_000)), "54011");
    assert_refused(&mut wire, &format!("SELECT {}", row(2000)), "54011");
    assert_eq!(wire.rows(&format!("SELECT ({0}, 1, NULL) < ({0}, 2, 0)", row(300))), ["t"]);
}

#[test]
fn long_statements_of_the_usual_kinds_run() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t AS SELECT generate_series(1, 3) AS id");
    let branches = numbered(300, " UNION ALL ", |number| format!("SELECT id FROM t WHERE id = {number}"));
    assert_eq!(wire.rows(&format!("SELECT count(*) FROM ({branches}) u")), ["3"]);
    for condition in [
        numbered(1000, " OR ", |number| format!("id = {number}")),
        format!("id IN ({})", numbered(10_000, ", ", |number| number.to_string())),
        format!("id IN (VALUES {})", numbered(10_000, ", ", |number| format!("({number})"))),
    ] {
        assert_eq!(wire.rows(&format!("SELECT count(*) FROM t WHERE {condition}")), ["3"]);
    }
}

#[test]
fn nesting_takes_no_exponential_time() {
    let server = Server::start();
    let mut wire = server.wire();
    for (depth, open, close) in [
        (40, "coalesce(", ")"),
        (40, "abs(", ")"),
        (40, "(", ")"),
        (40, "CAST(", " AS int)"),
        (40, "CASE WHEN true THEN ", " END"),
        (20, "(ARRAY[", "])[1]"),
        (10, "(SELECT ", ")"),
        (20, "* FROM (SELECT ", ") t"),
    ] {
        assert_eq!(wire.rows(&format!("SELECT {}", nested(depth, open, "1", close))), ["1"]);
        // After a fault the parser tries other readings of each level.
        let answer = wire.query(&format!("SELECT {}", nested(depth, open, "1 +", close))).transcript();
        assert!(answer.starts_with("ERROR 42601") || answer.starts_with("ERROR 54001"), "{open}: {answer}");
    }
    assert_refused(&mut wire, &format!("SELECT {}", nested(20, "(SELECT ", "1", ")")), "54001");
    assert_refused(&mut wire, &format!("SELECT {}", nested(40, "position(", "1", ", 1)")), "54001");
}

#[test]
fn postgres_spellings_that_the_parser_lacks() {
    let server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t AS SELECT 1 AS id");
    assert_eq!(wire.rows("SELECT id + NULL ISNULL AND NOT id ISNULL AS isnull FROM ONLY t"), ["t"]);
    assert_refused(&mut wire, "SELECT 1 NOT BETWEEN SYMMETRIC 2 AND 0", "0A000");
}

#[test]
fn a_long_array_of_numbers_means_what_its_elements_do() {
    let server = Server::start();
    let mut wire = server.wire();
    for numbers in ["1, -2", "-2147483648, 3000000000", "0.10, -0.0", "12.5, 1.4e-45", "1e400, 1", "-0, 1E3"] {
        let list = [numbers; 10].join(", ");
        for cast in ["", "::vector", "::real[]", "::float8[]", "::int[]", "::text[]", "::numeric[]"] {
            // A comment keeps the list from becoming one token.
            let [packed, plain] = ["", "/**/"].map(|comment| {
                let array = format!("ARRAY({comment}{list}){cast}");
                wire.query(&format!("SELECT {array}, pg_typeof({array})")).transcript()
            });
            assert_eq!(packed, plain);
        }
    }
}

#[test]
fn a_small_server_takes_many_vectors_but_not_as_many_tokens() {
    let server = Server::with_flags(&["--memory", "64MB"]);
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (id int, embedding vector(384))");
    let vector = numbered(384, ", ", |number| format!("-0.{number}"));
    wire.rows(&format!("INSERT INTO t VALUES {}", numbered(500, ", ", |id| format!("({id}, ARRAY({vector}))"))));
    assert_eq!(wire.rows("SELECT count(*) FROM t WHERE (embedding::real[])[384] = -0.384::real"), ["500"]);
    let rows = numbered(50_000, ", ", |id| format!("({id})"));
    assert_refused(&mut wire, &format!("INSERT INTO t VALUES {rows}"), "54000");
}

#[test]
fn sorts_and_aggregates_spill() {
    let server = Server::with_flags(&["--memory", "64MB"]);
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t AS SELECT lpad((n * 7 % 400000)::text, 32, '0') AS h FROM generate_series(1, 400000) n");
    assert_eq!(wire.rows("SELECT h::int FROM t ORDER BY t.h OFFSET 399999"), ["399999"]);
    assert_eq!(wire.rows("SELECT h::int FROM t ORDER BY t.h LIMIT 1 OFFSET 300000"), ["300000"]);
    assert_eq!(wire.rows("SELECT count(DISTINCT h) FROM t"), ["400000"]);
}
