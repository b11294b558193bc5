//! A damaged file gives an error with its path, never fewer rows or a crash.

use std::fs;
use std::path::Path;

use super::{error_of, files_in};
use crate::support::Server;

const QUERIES: [&str; 2] = ["SELECT * FROM t", "SELECT * FROM hudi_vector_search('t', 'e', '[1,2]', 3)"];

fn loaded() -> Server {
    let server = Server::start();
    server.wire().rows(
        "CREATE TABLE t (id int, e vector(2)) USING hudi;
         INSERT INTO t SELECT n, ARRAY[n, 1] FROM generate_series(1, 200) n; INSERT INTO t VALUES (0, '[5,5]')",
    );
    server
}

/// Tries each kind of damage on a server that has cached nothing, and mends the file under it.
fn check(server: &mut Server, file: &Path, may_be_missing: bool, changed_byte: impl Fn(&[u8]) -> usize) {
    let whole = fs::read(file).unwrap();
    let mut changed = whole.clone();
    changed[changed_byte(&whole)] ^= 1;
    let mut damages = vec![Some(Vec::new()), Some(whole[..whole.len() / 2].to_vec()), Some(changed)];
    damages.extend((!may_be_missing).then_some(None));
    for damage in damages {
        damage.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
        server.restart();
        let mut wire = server.wire();
        for query in QUERIES {
            let error = error_of(&mut wire, query);
            assert!(error.contains(file.file_name().unwrap().to_str().unwrap()), "{query}: {error}");
        }
        fs::write(file, &whole).unwrap();
        assert_eq!(wire.rows("SELECT count(*), count(e) FROM t"), ["201|201"]);
    }
}

#[test]
fn a_base_file() {
    let mut server = loaded();
    let file = files_in(server.warehouse(), ".parquet").into_iter().max_by_key(|file| file.metadata().unwrap().len());
    let vector = [200f32.to_le_bytes(), 1f32.to_le_bytes()].concat();
    check(&mut server, &file.unwrap(), false, |bytes| bytes.windows(8).position(|found| found == vector).unwrap());
}

#[test]
fn a_commit() {
    let mut server = loaded();
    let file = files_in(server.warehouse(), ".commit").remove(0);
    // Without its file a commit is one that never completed.
    check(&mut server, &file, true, |bytes| bytes.len() - 40);
}

#[test]
fn a_definition() {
    let mut server = loaded();
    let file = files_in(server.warehouse(), "definitions/00000000000000000").remove(0);
    check(&mut server, &file, true, |bytes| bytes.len() - 8);
}
