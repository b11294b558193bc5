//! Random statements, transactions and restarts against a list of rows.
//!
//! `LAKEWIRE_OTHER_READER` names a program that reads the table with another engine after each commit, and
//! `LAKEWIRE_SEEDS` asks for more seeds than the usual one.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use rand::prelude::*;
use rand::rngs::StdRng;

use crate::support::{Reply, Server, Wire};

const STEPS: usize = 70;
const COLUMNS: &str = "id, part, ts, v";

#[derive(Clone, Copy, PartialEq, Debug)]
enum Keys {
    /// `PRIMARY KEY (id)`.
    Enforced,
    /// Hudi's record key, which may repeat, with `ts` as the ordering field.
    Ordered,
    Generated,
}

#[derive(Clone, Copy)]
struct Row {
    id: i32,
    part: i32,
    ts: i32,
    v: i32,
}

impl Row {
    fn text(&self) -> String {
        format!("{}|{}|{}|{}", self.id, self.part, self.ts, self.v)
    }

    /// The vector is `[v, 0]`.
    fn values(&self) -> String {
        format!("({}, {}, {}, {v}, '[{v},0]'::vector(2))", self.id, self.part, self.ts, v = self.v)
    }
}

type RowTest = Box<dyn Fn(&Row) -> bool>;

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn texts<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    sorted(rows.into_iter().map(Row::text).collect())
}

struct Model {
    random: StdRng,
    keys: Keys,
    server: Server,
    wire: Wire,
    other_reader: Option<Child>,
    committed: Vec<Row>,
    rows: Vec<Row>,
    /// The rows at each savepoint, if a transaction is open.
    savepoints: Option<Vec<Vec<Row>>>,
    /// The rows as of each commit's time.
    past: Vec<(String, Vec<Row>)>,
    log: Vec<String>,
}

impl Model {
    fn new_rows(&mut self, has_distinct_ids: bool) -> Vec<Row> {
        let mut number = |end| self.random.random_range(0..end);
        let mut rows: Vec<Row> = (0..=number(4))
            .map(|_| Row { id: number(14), part: number(2), ts: 1 + number(5), v: number(1000) })
            .collect();
        if has_distinct_ids {
            rows.sort_by_key(|row| row.id);
            rows.dedup_by_key(|row| row.id);
        }
        rows
    }

    fn condition(&mut self) -> (String, RowTest) {
        let (id, v) = (self.random.random_range(0..14), self.random.random_range(0..4));
        match self.random.random_range(0..4) {
            0 => (format!("v % 4 = {v}"), Box::new(move |row| row.v % 4 == v)),
            1 => (
                format!("id IN ({id}, {v}) AND part = 1"),
                Box::new(move |row| [id, v].contains(&row.id) && row.part == 1),
            ),
            _ => (format!("id = {id}"), Box::new(move |row| row.id == id)),
        }
    }

    /// A statement, and the rows that it leaves.
    fn change(&mut self) -> (String, Vec<Row>) {
        let (mut rows, (condition, passes)) = (self.rows.clone(), self.condition());
        let list = |rows: &[Row]| Vec::from_iter(rows.iter().map(Row::values)).join(", ");
        let (number, mut update) = (self.random.random_range(0..1000), |set: String, apply: &dyn Fn(&mut Row)| {
            rows.iter_mut().filter(|row| passes(row)).for_each(apply);
            format!("UPDATE t SET {set} WHERE {condition}")
        });
        let sql = match self.random.random_range(0..24) {
            0..=2 => update(format!("v = {number}, e = '[{number},0]'"), &|row| row.v = number),
            3..=4 => update(format!("ts = {}", 1 + number % 5), &|row| row.ts = 1 + number % 5),
            5 => update("part = 1 - part".into(), &|row| row.part = 1 - row.part),
            6 => update("id = (id + 3) % 14".into(), &|row| row.id = (row.id + 3) % 14),
            7..=10 => {
                rows.retain(|row| !passes(row));
                format!("DELETE FROM t WHERE {condition}")
            }
            11..=14 => {
                let new = self.new_rows(true);
                for source in &new {
                    let matches = |row: &Row| row.id == source.id;
                    let wins = |row: &Row| self.keys != Keys::Ordered || source.ts >= row.ts;
                    rows.iter_mut()
                        .filter(|row| matches(row) && wins(row))
                        .for_each(|row| (row.ts, row.v) = (source.ts, source.v));
                    rows.extend((!rows.iter().any(matches)).then_some(source));
                }
                let set = "UPDATE SET ts = excluded.ts, v = excluded.v, e = excluded.e";
                match self.keys == Keys::Enforced && number % 2 == 0 {
                    true => format!("INSERT INTO t VALUES {} ON CONFLICT (id) DO {set}", list(&new)),
                    false => format!(
                        "MERGE INTO t USING (VALUES {}) excluded ({COLUMNS}, e) ON t.id = excluded.id \
                         WHEN MATCHED THEN {set} WHEN NOT MATCHED THEN INSERT *",
                        list(&new)
                    ),
                }
            }
            15 if number % 2 == 0 => {
                rows.retain(|row| row.part != 0);
                "ALTER TABLE t DROP IF EXISTS PARTITION (part = 0)".into()
            }
            15 => {
                rows = self.new_rows(true);
                format!("INSERT OVERWRITE t VALUES {}", list(&rows))
            }
            _ => {
                let new = self.new_rows(false);
                rows.extend(&new);
                format!("INSERT INTO t VALUES {}", list(&new))
            }
        };
        (sql, rows)
    }

    /// The SQLSTATE, if it fails.
    fn run(&mut self, sql: &str) -> Option<String> {
        self.log.push(sql.into());
        let error = |reply| {
            if let Reply::Report(severity, text) = reply { (severity == "ERROR").then_some(text) } else { None }
        };
        self.wire.query(sql).replies().into_iter().find_map(error)
    }

    fn must_run(&mut self, sql: &str) {
        assert_eq!(self.run(sql), None, "{}", self.log.join(";\n"));
    }

    fn step(&mut self) {
        match (self.random.random_range(0..20), self.savepoints.as_ref().map(Vec::len)) {
            (0..=2, None) => {
                self.must_run("BEGIN");
                self.savepoints = Some(Vec::new());
            }
            (0..=3, Some(_)) => {
                self.must_run("COMMIT");
                self.savepoints = None;
            }
            (4, Some(_)) => self.roll_back(),
            (5..=6, Some(count)) => {
                self.must_run(&format!("SAVEPOINT s{count}"));
                self.savepoints.as_mut().unwrap().push(self.rows.clone());
            }
            (7, Some(count @ 1..)) => {
                let place = self.random.random_range(0..count);
                self.roll_back_to(place);
            }
            (8, _) => {
                self.log.push("-- restart".into());
                self.server.restart();
                (self.wire, self.rows, self.savepoints) = (self.server.wire(), self.committed.clone(), None);
            }
            _ => {
                let (sql, rows) = self.change();
                let repeats = |row: &Row| rows.iter().filter(|other| other.id == row.id).count() > 1;
                if self.keys != Keys::Enforced || !rows.iter().any(repeats) {
                    self.must_run(&sql);
                    self.rows = rows;
                    return;
                }
                assert!(self.run(&sql).is_some_and(|error| error.starts_with("23505")), "{}", self.log.join(";\n"));
                match self.savepoints.as_ref().map(Vec::len) {
                    Some(0) => self.roll_back(),
                    Some(count) => self.roll_back_to(count - 1),
                    None => {}
                }
            }
        }
    }

    fn roll_back(&mut self) {
        self.must_run("ROLLBACK");
        (self.rows, self.savepoints) = (self.committed.clone(), None);
    }

    fn roll_back_to(&mut self, place: usize) {
        self.must_run(&format!("ROLLBACK TO s{place}"));
        let savepoints = self.savepoints.as_mut().unwrap();
        savepoints.truncate(place + 1);
        self.rows = savepoints[place].clone();
    }

    fn expect(&mut self, sql: &str, wanted: Vec<String>) {
        assert_eq!(sorted(self.wire.rows(sql)), wanted, "{sql} after\n{}", self.log.join(";\n"));
    }

    fn check(&mut self) {
        let (rows, (condition, passes)) = (self.rows.clone(), self.condition());
        self.expect(&format!("SELECT {COLUMNS} FROM t"), texts(&rows));
        self.expect(
            &format!("SELECT {COLUMNS} FROM t WHERE {condition}"),
            texts(rows.iter().filter(|row| passes(row))),
        );
        let mut distances = Vec::from_iter(rows.iter().map(|row| (row.v - 500).abs()));
        distances.sort();
        let nearest = sorted(distances.iter().take(3).map(|distance| format!("{distance}|{distance}")).collect());
        self.expect(
            "SELECT abs(v - 500), _hudi_distance FROM hudi_vector_search('t', 'e', '[500,0]', 3, 'l2')",
            nearest,
        );
        if self.savepoints.is_some() {
            return;
        }
        self.committed = rows.clone();
        let newest = self.wire.rows("CALL show_commits(table => 't', limit => 1)").pop();
        if let Some(time) =
            newest.map(|row| row[..17].to_owned()).filter(|time| self.past.last().is_none_or(|last| last.0 != *time))
        {
            self.past.push((time, rows));
            self.check_other_reader();
        }
        if let Some((time, rows)) = self.past.choose(&mut self.random).cloned() {
            self.expect(&format!("SELECT {COLUMNS} FROM t TIMESTAMP AS OF '{time}'"), texts(&rows));
        }
    }

    fn check_other_reader(&mut self) {
        let Some(Child { stdin: Some(input), stdout: Some(output), .. }) = &mut self.other_reader else { return };
        writeln!(input, "{}\t{}", self.server.warehouse().join("public/t").display(), COLUMNS.replace(' ', ""))
            .unwrap();
        let mut lines = BufReader::new(output).lines().map(Result::unwrap);
        let rows =
            std::iter::from_fn(|| Some(lines.next().expect("the other reader ended")).filter(|line| !line.is_empty()));
        assert_eq!(sorted(rows.collect()), texts(&self.committed), "the other reader, after\n{}", self.log.join(";\n"));
    }
}

fn check(table_type: &str, keys: Keys) {
    for seed in 0..std::env::var("LAKEWIRE_SEEDS").map_or(1, |count| count.parse().unwrap()) {
        let spawn = |program| Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let server = Server::start();
        let mut model = Model {
            random: StdRng::seed_from_u64(seed * 3 + keys as u64),
            keys,
            wire: server.wire(),
            server,
            other_reader: std::env::var_os("LAKEWIRE_OTHER_READER").map(spawn),
            committed: Vec::new(),
            rows: Vec::new(),
            savepoints: None,
            past: Vec::new(),
            log: Vec::new(),
        };
        let (constraint, properties) = match keys {
            Keys::Enforced => (" PRIMARY KEY", ""),
            Keys::Ordered => ("", ", primaryKey = 'id', orderingFields = 'ts'"),
            Keys::Generated => ("", ""),
        };
        model.must_run(&format!(
            "CREATE TABLE t (id int{constraint}, part int, ts int, v int, e vector(2)) USING hudi \
             PARTITIONED BY (part) TBLPROPERTIES (type = '{table_type}'{properties})"
        ));
        for _ in 0..STEPS {
            model.step();
            model.check();
        }
        assert!(model.past.len() > 5);
        model.other_reader.map(Child::wait_with_output);
    }
}

#[test]
fn copy_on_write() {
    [Keys::Enforced, Keys::Ordered, Keys::Generated].into_iter().for_each(|keys| check("cow", keys));
}

#[test]
fn merge_on_read() {
    [Keys::Enforced, Keys::Ordered, Keys::Generated].into_iter().for_each(|keys| check("mor", keys));
}
