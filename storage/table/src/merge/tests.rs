//! The merge against a plain fold by key.

use std::collections::BTreeMap;
use std::fs;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::datatypes::Int64Type;
use rand::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::config::TableConfig;
use crate::file::{DataFile, FileFormat, FileWriter};
use crate::log::LogWriter;
use crate::log::tests::{foreign_deletes, foreign_parquet, foreign_rows};
use crate::store::LocalStore;
use crate::{HudiType, InstantTime, META_COLUMNS, Storage, Table, TableSpec, TableType};

const NAMES: [&str; 5] = ["id", "t1", "t2", "a", "b"];
/// The column that a partial block leaves out.
const UNCHANGED: usize = 4;

type Values = [Option<i64>; 5];

#[derive(Clone, Copy, Debug)]
struct Rules {
    /// With none, commit time decides.
    ordering_fields: usize,
    ignores_nulls: bool,
    has_meta_fields: bool,
}

enum Version {
    Live(Values),
    Deleted(Vec<Option<i64>>),
}

struct Model {
    rules: Rules,
    versions: BTreeMap<i64, Version>,
}

impl Model {
    fn rank(&self, version: &Version) -> Vec<Option<i64>> {
        match version {
            Version::Live(values) => values[1..=self.rules.ordering_fields].to_vec(),
            Version::Deleted(rank) => rank.iter().copied().take(self.rules.ordering_fields).collect(),
        }
    }

    fn apply(&mut self, id: i64, mut later: Version, is_partial: bool) {
        if let Some(mut earlier) = self.versions.remove(&id) {
            let wins = self.rank(&later).is_empty() || self.rank(&later) >= self.rank(&earlier);
            if let (Version::Live(old), Version::Live(new)) = (&mut earlier, &mut later) {
                if is_partial && wins {
                    new[UNCHANGED] = old[UNCHANGED];
                }
                if self.rules.ignores_nulls {
                    (*old, *new) =
                        (std::array::from_fn(|at| old[at].or(new[at])), std::array::from_fn(|at| new[at].or(old[at])));
                }
            }
            later = if wins { later } else { earlier };
        }
        self.versions.insert(id, later);
    }

    fn rows(&self) -> Vec<Values> {
        self.versions
            .values()
            .filter_map(|version| if let Version::Live(row) = version { Some(*row) } else { None })
            .collect()
    }
}

struct Fixture {
    _folder: TempDir,
    rules: Rules,
    snapshot: Arc<Snapshot>,
    base: Option<Arc<DataFile>>,
    logs: Vec<Arc<LogFile>>,
}

impl Fixture {
    fn new(rules: Rules, cache_bytes: usize, base: &[Values]) -> Self {
        let column = |name: &str, data_type| HudiColumn { name: name.into(), data_type, nullable: true };
        let longs = NAMES.map(|name| column(name, HudiType::Long));
        let spec = TableSpec {
            name: "t".into(),
            table_type: TableType::MergeOnRead,
            columns: [longs.as_slice(), &[column("_hoodie_is_deleted", HudiType::Boolean)]].concat(),
            record_key_fields: vec!["id".into()],
            partition_fields: Vec::new(),
            ordering_fields: NAMES[1..=rules.ordering_fields].iter().map(|name| name.to_string()).collect(),
            event_time_ordering: rules.ordering_fields > 0,
            timestamp_keys: Default::default(),
        };
        let (folder, storage) = (TempDir::new().unwrap(), Arc::new(Storage::local(cache_bytes, 0)));
        let path = folder.path().to_str().unwrap();
        Table::create(&storage, path, &spec).unwrap();
        let mode = if rules.ignores_nulls { "IGNORE_DEFAULTS" } else { "NONE" };
        let more =
            format!("hoodie.table.partial.update.mode={mode}\nhoodie.populate.meta.fields={}", rules.has_meta_fields);
        fs::write(TableConfig::path(path), fs::read_to_string(TableConfig::path(path)).unwrap() + &more).unwrap();
        let snapshot = Table::open(&storage, path).snapshot().unwrap();
        let mut fixture = Self { _folder: folder, rules, snapshot, base: None, logs: Vec::new() };
        if !base.is_empty() {
            let path = fixture.write_parquet("base", &fixture.arrays(base, &vec![false; base.len()]));
            fixture.base = Some(DataFile::parquet(&path, InstantTime::default(), None).into());
        }
        fixture
    }

    fn arrays(&self, rows: &[Values], is_deleted: &[bool]) -> Vec<ArrayRef> {
        let keys = rows.iter().map(|row| row[0].filter(|_| self.rules.has_meta_fields).map(|id| id.to_string()));
        let keys: ArrayRef = Arc::new(StringArray::from_iter(keys));
        let mut arrays = vec![keys; META_COLUMNS.len()];
        arrays.extend((0..NAMES.len()).map(|at| Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[at]))) as _));
        arrays.push(Arc::new(BooleanArray::from(is_deleted.to_vec())));
        arrays
    }

    /// In row groups of three.
    fn write_parquet(&self, name: &str, arrays: &[ArrayRef]) -> String {
        let (path, rows) = (format!("{}/{name}.parquet", self.snapshot.folder), arrays[0].len());
        let format = FileFormat::new("t", self.snapshot.columns()).unwrap();
        let mut writer = FileWriter::create(&LocalStore, &format, &path).unwrap();
        for start in (0..rows).step_by(3) {
            writer.write(arrays.iter().map(|array| array.slice(start, 3.min(rows - start))).collect()).unwrap();
            writer.end_row_group().unwrap();
        }
        writer.finish().unwrap();
        path
    }

    fn add_log(&mut self) -> Arc<str> {
        let path: Arc<str> = format!("{}/log{}", self.snapshot.folder, self.logs.len()).into();
        self.logs.push(LogFile { path: path.clone(), instant: InstantTime::default() }.into());
        path
    }

    fn write_log(&mut self, base_instant: InstantTime, write: impl FnOnce(&mut LogWriter) -> Result<()>) {
        let (path, columns, instant) = (self.add_log(), self.snapshot.columns(), InstantTime::default());
        let mut writer = LogWriter::create(&LocalStore, &path, "t", columns, instant, Some(base_instant)).unwrap();
        write(&mut writer).and_then(|()| writer.finish()).unwrap();
    }

    fn slice(&self, earlier: Option<&Arc<FileSlice>>) -> Arc<FileSlice> {
        FileSlice::new("".into(), "f".into(), self.base.clone(), self.logs.clone(), earlier).into()
    }

    fn rows(&self, slice: &FileSlice) -> Vec<Values> {
        let (storage, mut rows) = (&self.snapshot.storage, Vec::new());
        for LiveFile { file, mask } in slice.files(&self.snapshot).unwrap().iter() {
            let footer = file.footer(storage).unwrap();
            for group in 0..footer.row_groups() {
                let arrays: [_; 5] = std::array::from_fn(|at| {
                    footer.column(storage, group, &self.snapshot.columns()[at], true).unwrap()
                });
                let is_live = |row: &usize| {
                    mask.as_ref().is_none_or(|mask| !mask.dead.contains(footer.start(group) + *row as u32))
                };
                let values =
                    |row| arrays.each_ref().map(|array| array.as_primitive::<Int64Type>().iter().nth(row).flatten());
                rows.extend((0..footer.rows(group)).filter(is_live).map(values));
            }
        }
        rows.sort();
        rows
    }
}

fn any_row(id: i64, random: &mut StdRng) -> Values {
    let (t1, t2) = (random.random_range(0..4), random.random_range(0..3));
    let mut value = || random.random_bool(0.7).then(|| random.random_range(0..1000));
    [Some(id), Some(t1), Some(t2), value(), value()]
}

/// Row `n` of the base file has id `n`.
fn add_any_log(fixture: &mut Fixture, model: &mut Model, base_rows: i64, random: &mut StdRng) {
    let mut ids: Vec<i64> = (0..random.random_range(1..5)).map(|_| random.random_range(0..12)).collect();
    let has_positions = random.random_bool(0.7) && ids.iter().all(|id| *id < base_rows);
    if has_positions {
        ids.sort();
        ids.dedup();
    }
    // Positions in another base file must be passed over.
    let (base_instant, shift) = match random.random_bool(0.7) {
        true => (InstantTime::default(), 0),
        false => (InstantTime::parse("20260101000000000").unwrap(), 1),
    };
    let positions = has_positions.then(|| Vec::from_iter(ids.iter().map(|id| *id as u32 + shift)));
    let mut rows: Vec<Values> = ids.iter().map(|id| any_row(*id, random)).collect();
    let flags: Vec<bool> = ids.iter().map(|_| random.random_bool(0.1)).collect();
    let (kind, mut arrays) = (random.random_range(0..8), fixture.arrays(&rows, &flags));
    match kind {
        0 => {
            let keys = StringArray::from_iter_values(ids.iter().map(i64::to_string));
            fixture.write_log(base_instant, |writer| writer.write_deletes("", &keys, positions.as_deref()));
        }
        1 => {
            let rank = |row: &Values| row[1..=model.rules.ordering_fields.max(1)].iter().flatten().copied().collect();
            let deletes: Vec<_> = ids.iter().zip(&rows).map(|(id, row)| (id.to_string(), rank(row))).collect();
            fs::write(&*fixture.add_log(), foreign_deletes(&deletes)).unwrap();
        }
        2 | 3 => {
            let mut columns = [&META_COLUMNS.map(HudiColumn::meta), &**fixture.snapshot.columns()].concat();
            columns.remove(META_COLUMNS.len() + UNCHANGED);
            arrays.remove(META_COLUMNS.len() + UNCHANGED);
            rows.iter_mut().for_each(|row| row[UNCHANGED] = None);
            fs::write(&*fixture.add_log(), foreign_rows(InstantTime::default(), &columns, &arrays, kind == 2)).unwrap();
        }
        4 => {
            let parquet = fs::read(fixture.write_parquet(&fixture.logs.len().to_string(), &arrays)).unwrap();
            fs::write(&*fixture.add_log(), foreign_parquet(&parquet)).unwrap();
        }
        _ => fixture.write_log(base_instant, |writer| writer.write_rows(&arrays, positions.as_deref())),
    }
    for ((id, row), is_flagged) in ids.into_iter().zip(rows).zip(flags) {
        let version = match kind {
            0 => Version::Deleted(Vec::new()),
            _ if kind == 1 || is_flagged => Version::Deleted(row[1..3].to_vec()),
            _ => Version::Live(row),
        };
        model.apply(id, version, kind == 2);
    }
}

fn outline(slice: &FileSlice, snapshot: &Snapshot) -> Vec<(Arc<str>, Option<RoaringBitmap>)> {
    let outline = |live: &LiveFile| (live.file.path.clone(), live.mask.as_ref().map(|mask| mask.dead.clone()));
    slice.files(snapshot).unwrap().iter().map(outline).collect()
}

#[test]
fn merging_gives_what_a_fold_by_key_gives_in_whatever_order_slices_are_read() {
    for seed in 0..36 {
        let mut random = StdRng::seed_from_u64(seed);
        let rules =
            Rules { ordering_fields: seed as usize % 3, ignores_nulls: seed % 4 == 3, has_meta_fields: seed % 5 > 0 };
        let base: Vec<Values> = (0..if seed % 7 == 0 { 0 } else { 10 }).map(|id| any_row(id, &mut random)).collect();
        let mut fixture = Fixture::new(rules, if seed % 11 == 0 { 0 } else { 1 << 24 }, &base);
        let mut model = Model { rules, versions: (0..).zip(base.iter().copied().map(Version::Live)).collect() };
        let mut states = vec![(fixture.slice(None), model.rows())];
        for _ in 0..14 {
            add_any_log(&mut fixture, &mut model, base.len() as i64, &mut random);
            let slice = fixture.slice(states.last().map(|(slice, _)| slice));
            if random.random_bool(0.5) {
                assert_eq!(fixture.rows(&slice), model.rows(), "seed {seed}, {rules:?}");
            }
            states.push((slice, model.rows()));
        }
        assert_eq!(outline(&states[14].0, &fixture.snapshot), outline(&fixture.slice(None), &fixture.snapshot));
        for (slice, rows) in &states {
            assert_eq!(fixture.rows(slice), *rows, "seed {seed}, {rules:?}");
        }
    }
}

const PLAIN: Rules = Rules { ordering_fields: 0, ignores_nulls: false, has_meta_fields: true };

fn row(id: i64, value: i64) -> Values {
    [Some(id), None, None, Some(value), None]
}

#[test]
fn a_repeated_key_stays_two_rows_until_a_log_names_it() {
    let mut fixture = Fixture::new(PLAIN, 1 << 20, &[row(1, 1), row(2, 2), row(1, 3), row(2, 4)]);
    let update = fixture.arrays(&[row(2, 5)], &[false]);
    fixture.write_log(InstantTime::default(), |writer| writer.write_rows(&update, None));
    assert_eq!(fixture.rows(&fixture.slice(None)), [row(1, 1), row(1, 3), row(2, 5)]);
}

#[test]
fn a_further_log_reads_no_older_file_and_keeps_untouched_masks() {
    let mut fixture = Fixture::new(PLAIN, 1 << 20, &[row(1, 1), row(2, 2)]);
    let (first, second) = (fixture.arrays(&[row(2, 3)], &[false]), fixture.arrays(&[row(2, 4)], &[false]));
    fixture.write_log(InstantTime::default(), |writer| writer.write_rows(&first, Some(&[1])));
    let earlier = fixture.slice(None);
    let before = earlier.files(&fixture.snapshot).unwrap();
    fs::remove_file(&*fixture.logs[0].path).and_then(|()| fs::remove_file(&*before[0].file.path)).unwrap();
    fixture.write_log(InstantTime::default(), |writer| writer.write_rows(&second, None));
    let later = fixture.slice(Some(&earlier));
    assert_eq!(Arc::strong_count(&earlier), 1);
    let after = later.files(&fixture.snapshot).unwrap();
    assert!(Arc::ptr_eq(before[0].mask.as_ref().unwrap(), after[0].mask.as_ref().unwrap()));
    assert_eq!(Vec::from_iter(after.iter().map(|live| live.mask.is_some())), [true, true, false]);
}

#[test]
fn a_log_that_arrives_out_of_order_takes_its_place() {
    let mut fixture = Fixture::new(PLAIN, 1 << 20, &[]);
    let (first, second) =
        (fixture.arrays(&[row(1, 1)], &[false]), fixture.arrays(&[row(1, 2), row(2, 2)], &[false; 2]));
    fixture.write_log(InstantTime::default(), |writer| writer.write_rows(&first, None));
    let earlier = fixture.slice(None);
    assert_eq!(fixture.rows(&earlier), [row(1, 1)]);
    fixture.write_log(InstantTime::default(), |writer| writer.write_rows(&second, None));
    fixture.logs.reverse();
    assert_eq!(fixture.rows(&fixture.slice(Some(&earlier))), [row(1, 1), row(2, 2)]);
}
