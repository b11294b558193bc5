//! Time travel to literal times, which a script cannot know.

use crate::support::Server;

#[test]
fn a_literal_time_has_the_columns_of_that_time_also_in_a_search() {
    let mut server = Server::start();
    let mut wire = server.wire();
    wire.rows("CREATE TABLE t (id int PRIMARY KEY, n smallint, e vector(2))");
    wire.rows("INSERT INTO t VALUES (1, 10, '[1,0]'), (2, 20, '[0,1]')");
    let then = wire.rows("SELECT max(timestamp) FROM hudi_query_timeline('t')").remove(0);
    wire.rows("ALTER TABLE t RENAME COLUMN n TO m");
    wire.rows("DELETE FROM t WHERE id = 1");

    server.restart();
    let mut wire = server.wire();
    assert_eq!(wire.rows(&format!("SELECT n FROM t TIMESTAMP AS OF '{then}' WHERE id = 1")), ["10"]);
    let search = format!("SELECT n FROM hudi_vector_search('t', 'e', '[1,0]', 1, as_of => '{then}')");
    assert_eq!(wire.rows(&search), ["10"]);
    let plan = wire.rows(&format!("EXPLAIN ANALYZE {search}")).join("\n");
    assert!(plan.contains("Files:") && !plan.contains("HudiScan"), "it does not take the tuned path: {plan}");
    assert_eq!(wire.rows("SELECT m FROM t"), ["20"]);
}
