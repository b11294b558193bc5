//! A table's folder is its whole catalog entry.

use std::fs;

use tempfile::TempDir;

use super::{error_of, files_in};
use crate::support::Server;

#[test]
fn a_table_moves_to_another_warehouse_with_its_types() {
    let (folder, first, second) = (TempDir::new().unwrap(), Server::start(), Server::start());
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    first.wire().rows(&format!(
        "CREATE TABLE t (\"the id\" smallint, e vector(2)) USING hudi LOCATION '{}';
         INSERT INTO t VALUES (1, '[1,0]'), (2, '[0,1]')",
        old.display()
    ));
    first.wire().rows("DROP TABLE t");
    fs::rename(&old, &new).unwrap();

    let (mut wire, new) = (second.wire(), new.display());
    assert_eq!(wire.rows(&format!("SELECT \"the id\" FROM hudi_vector_search('{new}', 'e', '[0,1]', 1)")), ["2"]);
    wire.rows(&format!("CREATE TABLE moved USING hudi LOCATION 'file://{new}'; INSERT INTO moved VALUES (3, NULL)"));
    assert_eq!(wire.rows("SELECT pg_typeof(max(\"the id\")), count(*) FROM moved"), ["smallint|3"]);
}

#[test]
fn a_location_never_takes_over_other_files() {
    let (folder, server) = (TempDir::new().unwrap(), Server::start());
    let mut wire = server.wire();
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    wire.rows("CREATE TABLE t (a int)");
    let warehouse = server.warehouse();
    let refused = [
        (folder.path().to_owned(), "is not empty"),
        (warehouse.join("public/t/inside"), "overlaps"),
        (warehouse.join("other/../.lakewire"), "overlaps"),
        (warehouse.to_owned(), "overlaps"),
    ];
    for (location, cause) in refused {
        let error =
            error_of(&mut wire, &format!("CREATE TABLE u (a int) USING hudi LOCATION '{}'", location.display()));
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(files_in(folder.path(), "").len(), 1);
}

#[test]
fn a_table_that_we_cannot_read_or_write_is_refused_by_name() {
    let mut server = Server::start();
    server.wire().rows("CREATE TABLE t AS SELECT 1 AS a");
    let path = files_in(server.warehouse(), "hoodie.properties").remove(0);
    let properties = fs::read_to_string(&path).unwrap();

    fs::write(&path, format!("{properties}hoodie.table.metadata.partitions=files\n")).unwrap();
    let error = error_of(&mut server.wire(), "INSERT INTO t VALUES (2)");
    assert!(error.starts_with("0A000 writing to a table with a metadata table"), "{error}");
    assert_eq!(server.wire().rows("SELECT * FROM t"), ["1"]);

    fs::write(&path, properties.replace("table.version=9", "table.version=10")).unwrap();
    server.restart();
    let error = error_of(&mut server.wire(), "SELECT * FROM t");
    assert!(error.starts_with("0A000 reading a table with hoodie.table.version = 10"), "{error}");
}
