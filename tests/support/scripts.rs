//! Runs sqllogictest scripts over the simple protocol, each against a server of its own.
//!
//! Values appear as PostgreSQL's text, NULL as `NULL` and empty text as `(empty)`; the type letters after `query` are
//! not checked. An error reads `SQLSTATE message`. A first line such as `-- show: names tag` adds rows to the result:
//!
//! | Word      | Adds                                     |
//! |-----------|------------------------------------------|
//! | `names`   | the column names, first                  |
//! | `types`   | the column types, next                   |
//! | `notices` | each notice, as `SEVERITY SQLSTATE text` |
//! | `tag`     | the command tag, last                    |
//!
//! After `COPY ... FROM STDIN ...;` at the end of a line, the remaining lines of the record are its data.
//!
//! `LAKEWIRE_SCRIPT=text` runs only the scripts whose path contains the text. `LAKEWIRE_UPDATE=1` rewrites their
//! expected output, which must then be read.

use std::path::{Path, PathBuf};

use futures::executor::block_on;
use lakewire_catalog::SqlType;
use rayon::prelude::*;
use sqllogictest::{
    DB, DBOutput, DefaultColumnType, Runner, default_column_validator, default_normalizer, default_validator,
};

use super::{Reply, Server, Wire};

pub fn run_all() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tests").join("sql");
    let wanted = std::env::var("LAKEWIRE_SCRIPT").unwrap_or_default();
    let mut scripts = scripts_in(&folder);
    scripts.retain(|path| path.strip_prefix(&folder).unwrap().to_string_lossy().contains(&wanted));
    scripts.sort();
    assert!(!scripts.is_empty(), "no script in {} matches {wanted:?}", folder.display());

    let failure = |path: &PathBuf| run(path).err().map(|error| format!("==== {}\n{error}", path.display()));
    let failures: Vec<_> = scripts.par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {} scripts failed\n\n{}", failures.len(), scripts.len(), failures.join("\n"));
}

fn scripts_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { scripts_in(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "slt")).collect()
}

fn run(script: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::start();
    let mut runner = Runner::new(|| std::future::ready(Ok(Session(server.wire()))));
    if std::env::var("LAKEWIRE_UPDATE").is_ok_and(|value| value == "1") {
        return block_on(runner.update_test_file(
            script,
            " ",
            default_validator,
            default_normalizer,
            default_column_validator,
        ));
    }
    runner.run_file(script).map_err(|error| error.display(false).to_string().into())
}

struct Session(Wire);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

impl DB for Session {
    type Error = Refusal;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, record: &str) -> Result<DBOutput<DefaultColumnType>, Refusal> {
        let shown = record.lines().next().and_then(|line| line.strip_prefix("-- show:")).unwrap_or_default();
        let shows = |word| shown.split_whitespace().any(|shown| shown == word);
        let copy = record.split_once(";\n").filter(|(sql, _)| sql.to_uppercase().contains("FROM STDIN"));
        let (sql, data) = copy.unwrap_or((record, ""));

        let (mut rows, mut width, mut count, mut refusal) = (Vec::new(), None, 0, None);
        self.0.query(sql);
        loop {
            match self.0.receive() {
                Reply::Columns(fields) => {
                    width = Some(fields.len());
                    rows.extend(shows("names").then(|| fields.iter().map(|field| field.name.clone()).collect()));
                    rows.extend(shows("types").then(|| fields.iter().map(|field| type_name(field.oid)).collect()));
                }
                Reply::Row(values) => rows.push(values.iter().map(|value| cell(value.as_deref())).collect()),
                Reply::Complete(tag) => {
                    count = tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
                    rows.extend(shows("tag").then(|| vec![tag]));
                }
                Reply::Report(severity, text) if severity == "ERROR" || severity == "FATAL" => refusal = Some(text),
                notice @ Reply::Report(..) => rows.extend(shows("notices").then(|| vec![notice.to_string()])),
                Reply::Other('G', _) => self.0.send('d', data.as_bytes()).send('c', &[]).flush(),
                Reply::Closed => return Err(Refusal(refusal.unwrap_or("08006 the server hung up".into()))),
                Reply::Ready(_) => break,
                _ => {}
            }
        }
        match refusal {
            Some(text) => Err(Refusal(text)),
            None if width.is_none() && shown.is_empty() => Ok(DBOutput::StatementComplete(count)),
            None => Ok(DBOutput::Rows { types: vec![DefaultColumnType::Text; width.unwrap_or(1)], rows }),
        }
    }

    fn error_sql_state(refusal: &Refusal) -> Option<String> {
        refusal.0.get(..5).map(String::from)
    }
}

fn type_name(oid: u32) -> String {
    let is_character = oid == SqlType::Char(1).wire().oid;
    SqlType::from_oid(oid)
        .map_or_else(|| if is_character { "character".into() } else { oid.to_string() }, |ty| ty.to_string())
}

fn cell(value: Option<&[u8]>) -> String {
    match value {
        None => "NULL".into(),
        Some([]) => "(empty)".into(),
        Some(text) => String::from_utf8(text.into()).unwrap(),
    }
}
