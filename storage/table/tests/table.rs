//! Pruning, selection and ranking against a plain pass over the rows; and writes against a store that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::SystemTime;

use arrow::array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, Float64Array, Int32Array, Int64Array, StringArray,
};
use arrow::datatypes::Float32Type;
use lakewire_search::{Metric, Search};
use lakewire_table::read::{Comparison, Filter, Predicate, RowTest, Scan, ScanRequest, Value};
use lakewire_table::store::{Entry, LocalStore, Object, Upload};
use lakewire_table::*;
use rand::prelude::*;
use tempfile::TempDir;

const VECTOR: usize = 4;

fn create(storage: Storage, folder: &TempDir) -> Arc<Table> {
    let vector = HudiType::Vector(VectorType { dimension: 3, element: VectorElement::Float });
    let types = [
        ("id", HudiType::Long),
        ("n", HudiType::Int),
        ("x", HudiType::Double),
        ("part", HudiType::String),
        ("e", vector),
    ];
    let spec = TableSpec {
        name: "t".into(),
        table_type: TableType::CopyOnWrite,
        columns: types.map(|(name, data_type)| HudiColumn { name: name.into(), data_type, nullable: true }).into(),
        record_key_fields: vec!["id".into()],
        partition_fields: vec!["part".into()],
        ordering_fields: Vec::new(),
        event_time_ordering: false,
        timestamp_keys: Default::default(),
    };
    Arc::new(Table::create(&Arc::new(storage), folder.path().to_str().unwrap(), &spec).unwrap())
}

/// Each call draws from a few neighbouring values, so that bounds differ from file to file.
fn random_rows(random: &mut StdRng, ids: std::ops::Range<i64>) -> Vec<ArrayRef> {
    fn draw<T: Copy>(random: &mut StdRng, values: &[Option<T>], count: usize) -> Vec<Option<T>> {
        let near = &values[random.random_range(0..values.len())..];
        (0..count).map(|_| *near[..near.len().min(3)].choose(random).unwrap()).collect()
    }
    let count = ids.clone().count();
    let parts = [None, Some(""), Some("__HIVE_DEFAULT_PARTITION__"), Some("%2F"), Some("/"), Some("..")];
    let floats = [Some(f64::NEG_INFINITY), Some(-0.0), Some(0.0), None, Some(1.5), Some(f64::NAN)];
    let mut vector = || random.random_bool(0.8).then(|| [(); 3].map(|()| Some(random.random_range(-9..9) as f32)));
    let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>((0..count).map(|_| vector()), 3);
    vec![
        Arc::new(Int64Array::from_iter_values(ids)),
        Arc::new(Int32Array::from(draw(
            random,
            &[Some(i32::MIN), Some(-1), Some(0), None, Some(7), Some(i32::MAX)],
            count,
        ))),
        Arc::new(Float64Array::from(draw(random, &floats, count))),
        Arc::new(StringArray::from(draw(random, &parts, count))),
        Arc::new(vectors),
    ]
}

fn insert(table: &Arc<Table>, batches: &[Vec<ArrayRef>]) -> Result<()> {
    let mut stager = Stager::new(table.clone(), TableView::of(table.snapshot()?), true)?;
    batches.iter().try_for_each(|rows| stager.insert(rows.clone(), None))?;
    let staged = Arc::new(stager.finish()?.0);
    table.lock()?.prepare(staged, &[])?.publish()
}

fn random_predicate(random: &mut StdRng, batches: &[Vec<ArrayRef>], depth: usize) -> Predicate {
    use Comparison::*;
    let (column, batch) = (random.random_range(0..VECTOR), batches.choose(random).unwrap());
    let comparison = *[Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual].choose(random).unwrap();
    match (random.random_range(0..6), Value::of(&batch[column], random.random_range(0..batch[0].len()))) {
        (0, _) if depth > 0 => Predicate::And([(); 2].map(|()| random_predicate(random, batches, depth - 1)).into()),
        (1, _) if depth > 0 => Predicate::Or([(); 2].map(|()| random_predicate(random, batches, depth - 1)).into()),
        (2, _) => Predicate::IsNotNull(column),
        (_, None) => Predicate::IsNull(column),
        (_, Some(value)) => Predicate::Compare { column, comparison, value },
    }
}

fn passes(predicate: &Predicate, columns: &[ArrayRef], row: usize) -> bool {
    match predicate {
        Predicate::Compare { column, comparison, value } => {
            Value::of(&columns[*column], row).is_some_and(|own| match comparison {
                Comparison::Equal => own == *value,
                Comparison::NotEqual => own != *value,
                Comparison::Less => own < *value,
                Comparison::LessOrEqual => own <= *value,
                Comparison::Greater => own > *value,
                Comparison::GreaterOrEqual => own >= *value,
            })
        }
        Predicate::In { column, values } => Value::of(&columns[*column], row).is_some_and(|own| values.contains(&own)),
        Predicate::IsNull(column) => columns[*column].is_null(row),
        Predicate::IsNotNull(column) => columns[*column].is_valid(row),
        Predicate::And(parts) => parts.iter().all(|part| passes(part, columns, row)),
        Predicate::Or(parts) => parts.iter().any(|part| passes(part, columns, row)),
        Predicate::Unknown => unreachable!(),
    }
}

fn scan(table: &Table, predicates: &[Predicate]) -> Result<Arc<Scan>> {
    let (snapshot, mut filter) = (table.snapshot()?, Filter::default());
    for predicate in predicates {
        let own = predicate.clone();
        let test = move |columns: Vec<ArrayRef>, rows| {
            Ok(BooleanArray::from_iter((0..rows).map(|row| Some(passes(&own, &columns, row)))))
        };
        filter.add(snapshot.columns(), predicate.clone(), || {
            Ok::<_, Error>(RowTest { columns: (0..VECTOR).collect(), test: Box::new(test) })
        })?;
    }
    let columns = snapshot.columns().clone();
    Scan::new(ScanRequest {
        view: TableView::of(snapshot),
        columns,
        filter,
        indexes: Arc::default(),
        counters: Arc::default(),
        is_cancelled: Box::new(|| false),
    })
}

fn ids(scan: &Scan) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for block in 0..scan.block_count() {
        let values = scan.read(block, &scan.select(block)?, 0)?;
        ids.extend(values.as_any().downcast_ref::<Int64Array>().unwrap().values());
    }
    ids.sort();
    Ok(ids)
}

#[test]
fn a_filtered_read_equals_a_pass_over_the_rows() {
    // The second cache holds nothing, so every block is streamed.
    for (seed, cache_bytes) in [(1, 1 << 26), (2, 1)] {
        let (mut random, folder) = (StdRng::seed_from_u64(seed), TempDir::new().unwrap());
        let table = create(Storage::local(cache_bytes, 1), &folder);
        let batches: Vec<_> = (0..12).map(|batch| random_rows(&mut random, batch * 70..batch * 70 + 70)).collect();
        for commit in batches.chunks(3) {
            insert(&table, commit).unwrap();
        }
        for _ in 0..100 {
            let predicates: Vec<_> =
                (0..random.random_range(0..3)).map(|_| random_predicate(&mut random, &batches, 2)).collect();
            let row_of = |id: i64| (&batches[id as usize / 70], id as usize % 70);
            let wanted: Vec<i64> =
                (0..840).filter(|id| predicates.iter().all(|p| passes(p, row_of(*id).0, row_of(*id).1))).collect();
            let scan = scan(&table, &predicates).unwrap();
            assert_eq!(ids(&scan).unwrap(), wanted, "{predicates:?}");

            let query = [(); 3].map(|()| f64::from(random.random_range(-9..9)));
            let distance = |vectors: &ArrayRef, row| {
                let vector = vectors.as_any().downcast_ref::<FixedSizeListArray>().unwrap().value(row);
                let vector = vector.as_any().downcast_ref::<arrow::array::Float32Array>().unwrap().values();
                vectors
                    .is_valid(row)
                    .then(|| vector.iter().zip(query).map(|(a, b)| (f64::from(*a) - b).powi(2)).sum::<f64>().sqrt())
            };
            let mut nearest: Vec<f64> =
                wanted.iter().filter_map(|id| distance(&row_of(*id).0[VECTOR], row_of(*id).1)).collect();
            nearest.sort_by(f64::total_cmp);
            nearest.truncate(5);
            let hits =
                scan.rank(VECTOR, Arc::new(Search::new(Metric::L2, 3, query.into(), 5, None))).unwrap().remove(0);
            assert_eq!(Vec::from_iter(hits.iter().map(|hit| hit.distance)), nearest);
            let fetched = scan.fetch(&Vec::from_iter(hits.iter().map(|hit| hit.id)), &[VECTOR]).unwrap().remove(0);
            assert_eq!(Vec::from_iter((0..hits.len()).filter_map(|row| distance(&fetched, row))), nearest);
        }
    }
}

/// Fails the call at which its count reaches zero, before or after that call takes effect.
#[derive(Clone)]
struct FailingStore {
    calls_left: Arc<AtomicIsize>,
    takes_effect: bool,
}

impl FailingStore {
    fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.calls_left.fetch_sub(1, Ordering::Relaxed) != 0 {
            return call();
        }
        self.takes_effect.then(call);
        Err(Error::Store { path: "any".into(), cause: std::io::Error::other("made to fail") })
    }
}

impl Store for FailingStore {
    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.call(|| LocalStore.list(folder))
    }
    fn modified(&self, path: &str) -> Result<Option<SystemTime>> {
        self.call(|| LocalStore.modified(path))
    }
    fn open(&self, path: &str) -> Result<Box<dyn Object>> {
        self.call(|| LocalStore.open(path))
    }
    fn put_new(&self, path: &str, bytes: &[u8]) -> Result<bool> {
        self.call(|| LocalStore.put_new(path, bytes))
    }
    fn upload(&self, path: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(FailingUpload(self.clone(), self.call(|| LocalStore.upload(path))?)))
    }
    fn touch(&self, path: &str, twin: &str) -> Result<()> {
        self.call(|| LocalStore.touch(path, twin))
    }
    fn counter(&self, lock: &str) -> Result<u64> {
        self.call(|| LocalStore.counter(lock))
    }
    fn set_counter(&self, lock: &str, value: u64) -> Result<()> {
        self.call(|| LocalStore.set_counter(lock, value))
    }
    fn create_folder(&self, path: &str) -> Result<bool> {
        self.call(|| LocalStore.create_folder(path))
    }
    fn restrict(&self, folder: &str) -> Result<()> {
        self.call(|| LocalStore.restrict(folder))
    }
    fn delete(&self, path: &str) -> Result<()> {
        self.call(|| LocalStore.delete(path))
    }
    fn lock(&self, path: &str) -> Result<Box<dyn Send>> {
        self.call(|| LocalStore.lock(path))
    }
    fn is_held(&self, lock: &str) -> Result<Option<bool>> {
        self.call(|| LocalStore.is_held(lock))
    }
    fn discard_lock(&self, lock: &str) -> Result<()> {
        self.call(|| LocalStore.discard_lock(lock))
    }
    fn canonical(&self, path: &str) -> Result<String> {
        self.call(|| LocalStore.canonical(path))
    }
}

struct FailingUpload(FailingStore, Box<dyn Upload>);

impl Upload for FailingUpload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.call(|| self.1.append(bytes))
    }
    fn finish(&mut self) -> Result<()> {
        self.0.call(|| self.1.finish())
    }
}

#[test]
fn a_write_is_whole_or_absent_whichever_call_fails() {
    for takes_effect in [false, true] {
        for failing_call in 0.. {
            let (folder, calls_left) = (TempDir::new().unwrap(), Arc::new(AtomicIsize::new(-1)));
            let store = Arc::new(FailingStore { calls_left: calls_left.clone(), takes_effect });
            let table = create(Storage::local(1 << 20, 1).with_store(store), &folder);
            calls_left.store(failing_call, Ordering::Relaxed);
            let outcome = insert(&table, &[random_rows(&mut StdRng::seed_from_u64(3), 0..20)]);
            let has_failed = calls_left.swap(-1, Ordering::Relaxed) < 0;

            let rows = ids(&scan(&table, &[]).unwrap()).unwrap().len();
            match outcome {
                Ok(()) | Err(Error::CommitUnknown(_)) => assert_eq!(rows, 20, "call {failing_call}"),
                Err(_) => assert_eq!(rows, 0, "call {failing_call}"),
            }
            if !has_failed {
                assert!(failing_call > 15);
                break;
            }
        }
    }
}

#[test]
fn no_changed_byte_of_a_base_file_changes_an_answer() {
    let (mut random, folder) = (StdRng::seed_from_u64(4), TempDir::new().unwrap());
    let table = create(Storage::local(1, 1 << 20), &folder);
    let mut rows = random_rows(&mut random, 0..300);
    rows[3] = Arc::new(StringArray::from(vec!["p"; 300]));
    insert(&table, std::slice::from_ref(&rows)).unwrap();
    let files = folder.path().join("part=p").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let file = files.into_iter().find(|path| path.extension().is_some_and(|ending| ending == "parquet")).unwrap();
    let whole = std::fs::read(&file).unwrap();

    for _ in 0..500 {
        let mut bytes = whole.clone();
        bytes[random.random_range(0..whole.len())] ^= 1 << random.random_range(0..8);
        std::fs::write(&file, bytes).unwrap();
        let read = || {
            let scan = scan(&table, &[])?;
            (0..=VECTOR).map(|column| scan.read(0, &scan.select(0)?, column)).collect::<Result<Vec<_>>>()
        };
        match read() {
            Ok(columns) => assert_eq!(columns, rows),
            Err(error) => assert!(error.to_string().contains(file.to_str().unwrap()), "{error}"),
        }
    }
}
