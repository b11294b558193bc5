//! Segments against a plain pass over the rows.

use std::fs;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array,
};
use arrow::compute::{concat_batches, take, take_record_batch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use roaring::RoaringBitmap;
use tempfile::TempDir;

use super::*;
use crate::mask::Mask;
use crate::read::{Comparison, Counter, Counters, Filter, Predicate, RowTest, Scan, ScanRequest, Value};
use crate::timeline::NewCommit;
use crate::view::{Deleted, Home};
use crate::{HudiType, InstantTime, Staged, Table, TableSpec, TableType, avro, private_folder};

const COMMIT: &str = "20200101000000000";
/// A column whose values seldom repeat.
const WIDE: usize = 0;
/// The last column numbers the rows of all files.
const NUMBER: usize = 11;

fn columns() -> Vec<HudiColumn> {
    use HudiType::*;
    let decimal = Decimal { precision: 38, scale: 10 };
    let types = [Long, Boolean, Int, Long, Float, Double, decimal, String, Bytes, Date, LocalTimestamp, Long];
    let column = |(place, data_type)| HudiColumn { name: format!("c{place}"), data_type, nullable: true };
    types.into_iter().enumerate().map(column).collect()
}

fn random_rows(random: &mut StdRng, first: i64, count: usize) -> RecordBatch {
    fn draw<T: Copy>(random: &mut StdRng, count: usize, values: &[T]) -> Vec<Option<T>> {
        (0..count).map(|_| random.random_bool(0.9).then(|| *values.choose(random).unwrap())).collect()
    }
    let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1.5, f64::INFINITY, f64::NAN, -f64::NAN];
    let texts = ["", "\0", "\0\0", "\0\u{1}", "a", "a\0", "ab", "a long shared start 1", "a long shared start 2", "é"];
    let arrays: [ArrayRef; NUMBER + 1] = [
        Arc::new(Int64Array::from(draw(random, count, &Vec::from_iter(-3000..3000)))),
        Arc::new(BooleanArray::from(draw(random, count, &[false, true]))),
        Arc::new(Int32Array::from(draw(random, count, &[i32::MIN, -1, 0, 1, 256, i32::MAX]))),
        Arc::new(Int64Array::from(draw(random, count, &[i64::MIN, -1, 0, 1 << 40, i64::MAX]))),
        Arc::new(Float32Array::from(draw(random, count, &floats.map(|float| float as f32)))),
        Arc::new(Float64Array::from(draw(random, count, &floats))),
        Arc::new(Decimal128Array::from(draw(random, count, &[-1 << 100, -1, 0, 1, 1 << 100]))),
        Arc::new(StringArray::from(draw(random, count, &texts))),
        Arc::new(BinaryArray::from(draw::<&[u8]>(random, count, &[b"", b"\0", b"\0\xff", b"\xff", b"\xff\0"]))),
        Arc::new(Date32Array::from(draw(random, count, &[-5, 0, 20_000]))),
        Arc::new(TimestampMicrosecondArray::from(draw(random, count, &[-5, 0, 1 << 50]))),
        Arc::new(Int64Array::from_iter_values(first..first + count as i64)),
    ];
    let named = columns().into_iter().zip(arrays).map(|(column, values)| (column.name, values, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

/// A table with one commit, and files that the test makes for it.
struct World {
    folder: TempDir,
    snapshot: Arc<Snapshot>,
    files: Vec<(Arc<DataFile>, RecordBatch, RoaringBitmap)>,
}

impl World {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let spec = TableSpec {
            name: "t".into(),
            table_type: TableType::CopyOnWrite,
            columns: columns(),
            record_key_fields: Vec::new(),
            partition_fields: Vec::new(),
            ordering_fields: Vec::new(),
            event_time_ordering: false,
            timestamp_keys: Default::default(),
        };
        Table::create(&Arc::new(Storage::local(0, 0)), folder.path().to_str().unwrap(), &spec).unwrap();
        let schema = &avro::write_schema("t", &columns());
        let commit = NewCommit { operation: "INSERT", schema, files: &[], replaced: None }.encode();
        fs::write(folder.path().join(format!(".hoodie/timeline/{COMMIT}_{COMMIT}.commit")), commit).unwrap();
        Self { snapshot: Self::open(&folder), folder, files: Vec::new() }
    }

    /// With an empty cache.
    fn open(folder: &TempDir) -> Arc<Snapshot> {
        Table::open(&Arc::new(Storage::local(1 << 26, 0)), folder.path().to_str().unwrap()).snapshot().unwrap()
    }

    fn random(random: &mut StdRng) -> Self {
        let mut world = Self::new();
        for number in 0..random.random_range(1..24) {
            let count = *[0, 1, 1, 1, 2, 5, 20, 90].choose(random).unwrap();
            let rows = random_rows(random, number * 1000, count);
            let file = match count > 5 && random.random() {
                true => world.parquet(&format!("{number}"), &rows),
                false => DataFile::memory(&world.snapshot.folder, InstantTime::default(), rows.clone()).into(),
            };
            world.files.push((file, rows, (0..count as u32).filter(|_| random.random_bool(0.3)).collect()));
        }
        world
    }

    fn parquet(&self, name: &str, rows: &RecordBatch) -> Arc<DataFile> {
        let path = format!("{}/{name}.parquet", self.snapshot.folder);
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(32)).build();
        let mut writer =
            ArrowWriter::try_new(fs::File::create(&path).unwrap(), rows.schema(), Some(properties)).unwrap();
        writer.write(rows).unwrap();
        writer.close().unwrap();
        DataFile::parquet(&path, InstantTime::parse(COMMIT).unwrap(), Some(rows.num_rows() as u64)).into()
    }

    fn view(&self) -> Arc<TableView> {
        let mut staged = Staged::default();
        for (file, _, dead) in &self.files {
            staged.files.entry("".into()).or_default().push(file.clone());
            let deleted = Deleted { home: Home { file: file.clone(), slice: None }, positions: dead.clone() };
            staged.deleted.insert(file.path.clone(), deleted.into());
        }
        TableView::new(self.snapshot.clone(), staged.into()).unwrap()
    }

    /// Each with the place of its file.
    fn live_rows(&self) -> Vec<(usize, Vec<Option<Value>>)> {
        let mut live = Vec::new();
        for (place, (_, rows, dead)) in self.files.iter().enumerate() {
            let positions = (0..rows.num_rows()).filter(|row| !dead.contains(*row as u32));
            live.extend(positions.map(|row| (place, values_at(rows.columns(), row))));
        }
        live
    }

    /// The numbers of the rows that pass.
    fn scan(&self, index: &IndexSpec, predicates: &[Predicate]) -> (Vec<Option<Value>>, Arc<Counters>) {
        let (mut filter, counters) = (Filter::default(), Arc::<Counters>::default());
        for predicate in predicates {
            let own = predicate.clone();
            let test = move |columns: Vec<ArrayRef>, rows| {
                Ok((0..rows).map(|row| Some(passes(&own, &values_at(&columns, row)))).collect())
            };
            let test = RowTest { columns: (0..=NUMBER).collect(), test: Box::new(test) };
            filter.add::<()>(&columns(), predicate.clone(), || Ok(test)).unwrap();
        }
        let request = ScanRequest {
            view: self.view(),
            columns: columns().into(),
            filter,
            indexes: [index.clone()].into(),
            counters: counters.clone(),
            is_cancelled: Box::new(|| false),
        };
        let (scan, mut numbers) = (Scan::new(request).unwrap(), Vec::new());
        for block in 0..scan.block_count() {
            let found = scan.read(block, &scan.select(block).unwrap(), NUMBER).unwrap();
            numbers.extend((0..found.len()).map(|row| Value::of(&found, row)));
        }
        (numbers, counters)
    }

    fn stored(&self, id: &str, name: &str) -> String {
        format!("{}/segments/{id}/{name}.parquet.segment", private_folder(&self.snapshot.folder))
    }
}

fn values_at(columns: &[ArrayRef], row: usize) -> Vec<Option<Value>> {
    columns.iter().map(|values| Value::of(values, row)).collect()
}

fn passes(predicate: &Predicate, row: &[Option<Value>]) -> bool {
    match predicate {
        Predicate::Compare { column, comparison, value } => row[*column].as_ref().is_some_and(|own| match comparison {
            Comparison::Equal => own == value,
            Comparison::Greater => own > value,
            _ => own <= value,
        }),
        Predicate::In { column, values } => row[*column].as_ref().is_some_and(|own| values.contains(own)),
        Predicate::Or(parts) => parts.iter().any(|part| passes(part, row)),
        _ => unreachable!(),
    }
}

fn index_on(id: &str, places: &[usize]) -> IndexSpec {
    IndexSpec { id: id.into(), columns: places.iter().map(|place| format!("c{place}")).collect(), is_unique: true }
}

fn random_places(random: &mut StdRng) -> Vec<usize> {
    let count = random.random_range(1..4);
    rand::seq::index::sample(random, NUMBER, count).into_vec()
}

fn random_predicate(random: &mut StdRng, column: usize) -> Predicate {
    let drawn = random_rows(random, 0, 40).column(column).clone();
    let mut values = (0..drawn.len()).filter_map(|row| Value::of(&drawn, row));
    let mut compare = |comparison| Predicate::Compare { column, comparison, value: values.next().unwrap() };
    match random.random_range(0..6) {
        0 => compare(Comparison::Greater),
        1 => compare(Comparison::LessOrEqual),
        2 => Predicate::Or(vec![compare(Comparison::Equal), compare(Comparison::Equal)]),
        3 => Predicate::one_of(column, values.take(random.random_range(0..30)).collect()),
        _ => compare(Comparison::Equal),
    }
}

#[test]
fn a_look_up_finds_the_rows_that_a_scan_finds() {
    let (mut found, mut pruned) = (0, 0);
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let world = World::random(random);
        let live = world.live_rows();
        for round in 0..20 {
            let places = random_places(random);
            let id = if seed % 2 == 0 { IndexSpec::UNDECLARED.into() } else { format!("{round}") };
            let (index, prefix) = (index_on(&id, &places), random.random_range(1..=places.len()));
            let mut predicates: Vec<_> =
                places[..prefix].iter().map(|place| random_predicate(random, *place)).collect();
            predicates.extend(random.random_bool(0.3).then(|| random_predicate(random, places[0])));
            let passing = live.iter().filter(|(_, row)| predicates.iter().all(|predicate| passes(predicate, row)));
            let expected: Vec<_> = passing.map(|(_, row)| row[NUMBER].clone()).collect();
            // Large files are scanned the first time.
            for _ in 0..2 {
                let (numbers, counters) = world.scan(&index, &predicates);
                assert_eq!(numbers, expected, "seed {seed}: {predicates:?} by {places:?}");
                (found, pruned) = (found + numbers.len(), pruned + counters.get(Counter::FilesPrunedByIndex));
                world.snapshot.storage.backlog.wait();
            }
        }
        let has_stored = fs::exists(private_folder(&world.snapshot.folder)).unwrap();
        assert!(!has_stored || seed % 2 == 1, "an undeclared index wrote to the table");
    }
    assert!(found > 1000 && pruned > 1000, "{found} {pruned}");
}

#[test]
fn matches_are_the_pairs_with_equal_values() {
    for seed in 0..6 {
        let random = &mut StdRng::seed_from_u64(seed);
        let world = World::random(random);
        let live = |(file, _, dead): &(Arc<DataFile>, _, RoaringBitmap)| LiveFile {
            file: file.clone(),
            mask: Some(Mask::new(dead.clone()).into()),
        };
        let files: Vec<_> = world.files.iter().map(live).collect();
        for (place, column) in columns().iter().enumerate() {
            let (count, with_masked) = (*[1, 3, 60].choose(random).unwrap(), random.random());
            let wanted = random_rows(random, 0, count + 1).column(place).slice(1, count);
            let values: Vec<_> = (0..count).filter_map(|row| Value::of(&wanted, row)).collect();
            // Lists that end in the same file must not be taken for each other.
            let left_out = random.random_range(0..files.len());
            for left_out in [0, left_out] {
                let mut expected = 0;
                for (_, (_, rows, dead)) in world.files.iter().enumerate().filter(|(file, _)| *file != left_out) {
                    let positions = (0..rows.num_rows()).filter(|row| with_masked || !dead.contains(*row as u32));
                    let held = positions.filter_map(|row| Value::of(rows.column(place), row));
                    expected += held.map(|own| values.iter().filter(|value| **value == own).count()).sum::<usize>();
                }
                let files = [&files[..left_out], &files[left_out + 1..]].concat();
                let found = count_matches(&world.snapshot.storage, &files, column, &wanted, with_masked).unwrap();
                assert_eq!(found, expected, "seed {seed}, column {place}");
            }
        }
    }
}

#[test]
fn duplicates_are_those_among_live_rows() {
    let mut verdicts = [0, 0];
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let world = World::random(random);
        let (view, live) = (world.view(), world.live_rows());
        for round in 0..12 {
            let places = if round % 3 == 0 { vec![WIDE] } else { random_places(random) };
            let share = *[0.1, 0.5, 1.0].choose(random).unwrap();
            let new: Vec<usize> = (0..world.files.len()).filter(|_| random.random_bool(share)).collect();
            let key =
                |row: &[Option<Value>]| places.iter().map(|place| row[*place].clone()).collect::<Option<Vec<_>>>();
            let keys: Vec<_> = live.iter().filter_map(|(file, row)| Some((file, key(row)?))).collect();
            let is_repeated = |key: &Vec<Value>| {
                keys.iter().filter(|(_, other)| other == key).nth(1).is_some()
                    && keys.iter().any(|(file, other)| other == key && new.contains(file))
            };
            let files: Vec<_> = new.iter().map(|place| world.files[*place].0.clone()).collect();
            let found = find_duplicate(&view, &index_on(IndexSpec::UNDECLARED, &places), &files).unwrap();
            verdicts[usize::from(found.is_some())] += 1;
            match found {
                Some(row) => assert!(is_repeated(&values_at(&row, 0).into_iter().map(Option::unwrap).collect())),
                None => assert!(!keys.iter().any(|(_, key)| is_repeated(key)), "seed {seed}: {places:?}"),
            }
        }
    }
    assert!(verdicts.iter().all(|count| *count > 20), "{verdicts:?}");
}

#[test]
fn a_rewrite_carries_over_what_a_build_would_give() {
    for seed in 0..8 {
        let (random, world) = (&mut StdRng::seed_from_u64(seed), World::new());
        let (places, rows) = (random_places(random), random_rows(random, 0, 150));
        let left_out: RoaringBitmap = (0..150).filter(|_| random.random_bool(0.2)).collect();
        let kept = UInt32Array::from_iter_values((0..150).filter(|row| !left_out.contains(*row)));
        let parts = [take_record_batch(&rows, &kept).unwrap(), random_rows(random, 150, seed as usize * 10)];
        let old = world.parquet("old", &rows);
        let new = world.parquet("new", &concat_batches(&rows.schema(), &parts).unwrap());
        let write = |id, file, from| {
            write_segments(&World::open(&world.folder), &columns(), &[index_on(id, &places)], file, from).unwrap();
        };
        write("built", &new, None);
        write("carried", &old, None);

        // Kept rows are not read again: with other values in their place, the outcome is the same.
        let scrambled = take(rows.column(places[0]), &UInt32Array::from(vec![0; kept.len()]), None).unwrap();
        let mut arrays = parts[0].columns().to_vec();
        arrays[places[0]] = scrambled;
        let decoy = [RecordBatch::try_new(rows.schema(), arrays).unwrap(), parts[1].clone()];
        world.parquet("new", &concat_batches(&rows.schema(), &decoy).unwrap());
        write("carried", &new, Some((&old, &left_out)));
        assert!(fs::read(world.stored("carried", "new")).unwrap() == fs::read(world.stored("built", "new")).unwrap());
    }
}

#[test]
fn a_missing_or_damaged_segment_is_made_again() {
    let (random, mut world) = (&mut StdRng::seed_from_u64(0), World::new());
    for (name, count) in [("large", 100), ("other", 100), ("small", 20)] {
        let rows = random_rows(random, world.files.len() as i64 * 1000, count);
        world.files.push((world.parquet(name, &rows), rows, RoaringBitmap::new()));
    }
    let index = index_on("i", &[NUMBER, 7]);
    assert!(create(&world.view(), &index, || false).unwrap().is_none());
    assert!(!fs::exists(world.stored("i", "small")).unwrap());

    let path = world.stored("i", "large");
    let sound = fs::read(&path).unwrap();
    let mut faults = vec![None, Some(Vec::new()), Some(fs::read(world.stored("i", "other")).unwrap())];
    for _ in 0..8 {
        let (mut flipped, at) = (sound.clone(), random.random_range(0..sound.len()));
        flipped[at] ^= 1 << random.random_range(0..8);
        faults.extend([Some(flipped), Some(sound[..at].to_vec())]);
    }
    let wanted = [Predicate::Compare { column: NUMBER, comparison: Comparison::Equal, value: Value::Integer(40) }];
    for fault in faults {
        fault.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        for expected_pruned in [0, 3] {
            world.snapshot = World::open(&world.folder);
            let (numbers, counters) = world.scan(&index, &wanted);
            assert_eq!(numbers, [Some(Value::Integer(40))]);
            assert_eq!(counters.get(Counter::RowGroupsPrunedByIndex), expected_pruned);
            world.snapshot.storage.backlog.wait();
            assert!(fs::read(&path).unwrap() == sound);
        }
    }
    remove(&world.snapshot.storage, &world.snapshot.folder, "i").unwrap();
    assert!(!fs::exists(&path).unwrap());

    assert!(create(&world.view(), &index_on("repeats", &[1]), || false).unwrap().is_some());
    assert!(matches!(create(&world.view(), &index, || true), Err(Error::Cancelled)));
    assert!(!fs::exists(world.stored("repeats", "large")).unwrap() && !fs::exists(&path).unwrap());
}

#[test]
fn bytes_with_a_right_checksum_still_cannot_cause_a_panic() {
    let (random, mut entries) = (&mut StdRng::seed_from_u64(0), Entries::default());
    key::push_rows(&mut entries, &random_rows(random, 0, 20).columns()[7..8], |row| row).unwrap();
    let sound = entries.sort().encode("label");
    let mut refused = 0;
    for at in 0..sound.len() - 4 {
        let mut bytes = sound[..sound.len() - 4].to_vec();
        bytes[at] ^= 0x81;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        match segment::Segment::decode(&bytes, "label", 20) {
            Some(segment) => assert!(segment.iter().all(|(_, position)| position < 20)),
            None => refused += 1,
        }
    }
    assert!(refused > 200, "{refused}");
}
