//! Snapshots read no data file, so these tables have only a timeline.

use rand::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::timeline::{NewCommit, WrittenFile};
use crate::{HudiType, Table, TableSpec, TableType};

struct Writer {
    _folder: TempDir,
    snapshot: Snapshot,
}

fn time(number: u64) -> InstantTime {
    InstantTime::parse(&format!("{:017}", 20260101000000000 + number)).unwrap()
}

fn file(group: u64, is_log: bool, requested: u64) -> WrittenFile {
    let (partition, file_id, time) = (format!("p{}", group % 3), format!("g{group}"), time(requested));
    let name =
        if is_log { format!(".{file_id}_{time}.log.1_0-0-0") } else { format!("{file_id}_0-0-0_{time}.parquet") };
    let (path, previous, base_file) = (format!("{partition}/{name}"), None, None);
    WrittenFile {
        partition,
        file_id,
        path,
        previous,
        base_file,
        writes: 1,
        inserts: 1,
        updates: 0,
        deletes: 0,
        bytes: 1,
    }
}

impl Writer {
    fn new() -> Self {
        let spec = TableSpec {
            name: "t".into(),
            table_type: TableType::MergeOnRead,
            columns: vec![HudiColumn { name: "id".into(), data_type: HudiType::Int, nullable: true }],
            record_key_fields: Vec::new(),
            partition_fields: Vec::new(),
            ordering_fields: Vec::new(),
            event_time_ordering: false,
            timestamp_keys: Default::default(),
        };
        let folder = TempDir::new().unwrap();
        let table = Table::create(&Arc::new(Storage::local(1 << 20, 1 << 20)), folder.path().to_str().unwrap(), &spec);
        Self { snapshot: Snapshot::clone(&table.unwrap().snapshot().unwrap()), _folder: folder }
    }

    /// Returns the snapshot before.
    fn commit(&mut self, requested: u64, completed: u64, files: &[WrittenFile], replaced: Option<u64>) -> Snapshot {
        let Snapshot { storage, folder, timeline, avro_schema, .. } = &self.snapshot;
        let action = if replaced.is_some() { Action::ReplaceCommit } else { Action::DeltaCommit };
        let instant = Instant { requested: time(requested), completed: Some(time(completed)), action };
        let replaced =
            replaced.map(|group| file(group, false, 0)).map(|old| [(old.partition, vec![old.file_id])].into());
        let bytes = NewCommit { operation: "UPSERT", schema: avro_schema, files, replaced }.encode();
        std::fs::write(timeline.completed_path(folder, &instant), bytes).unwrap();
        let next = Snapshot::load(storage, folder, timeline.with(instant), Some(&self.snapshot)).unwrap();
        std::mem::replace(&mut self.snapshot, next)
    }

    fn reload(&self, earlier: Option<&Snapshot>) -> Snapshot {
        let Snapshot { storage, folder, .. } = &self.snapshot;
        Snapshot::load(storage, folder, Timeline::load(&*storage.store, folder).unwrap(), earlier).unwrap()
    }
}

fn slices(snapshot: &Snapshot) -> impl Iterator<Item = &Arc<FileSlice>> {
    snapshot.partitions.iter().flat_map(|partition| &partition.slices)
}

/// Each slice's file id, base instant and log instants.
fn outline(snapshot: &Snapshot) -> Vec<(String, Option<InstantTime>, Vec<InstantTime>)> {
    let outline = |slice: &Arc<FileSlice>| {
        let logs = slice.logs.iter().map(|log| log.instant).collect();
        (slice.file_id.to_string(), slice.base.as_ref().map(|base| base.instant), logs)
    };
    slices(snapshot).map(outline).collect()
}

#[test]
fn a_log_joins_the_slice_that_was_open_when_it_completed() {
    let mut writer = Writer::new();
    writer.commit(10, 11, &[file(0, true, 10)], None);
    assert_eq!(outline(&writer.snapshot), [("g0".into(), None, vec![time(10)])]);
    // A compaction is planned at 20, while one write is under way and before another.
    writer.commit(21, 22, &[file(0, true, 21)], None);
    writer.commit(15, 25, &[file(0, true, 15)], None);
    assert_eq!(outline(&writer.snapshot), [("g0".into(), None, vec![time(10), time(15), time(21)])]);
    writer.commit(20, 30, &[file(0, false, 20)], None);
    assert_eq!(outline(&writer.snapshot), [("g0".into(), Some(time(20)), vec![time(15), time(21)])]);
}

#[test]
fn adding_commits_one_by_one_gives_what_loading_all_gives_and_shares_the_rest() {
    for seed in 0..8 {
        let (mut random, mut writer) = (StdRng::seed_from_u64(seed), Writer::new());
        // Commits complete in order, but begin a little out of it.
        let mut starts: Vec<u64> = (0..40).collect();
        starts.chunks_mut(3).for_each(|near| near.shuffle(&mut random));
        for (number, start) in (0..).zip(starts) {
            let mut groups: Vec<u64> = (0..9).filter(|_| random.random_bool(0.2)).collect();
            let files: Vec<_> = groups.iter().map(|group| file(*group, random.random_bool(0.7), start * 2)).collect();
            let replaced = random.random_bool(0.1).then(|| random.random_range(0..9));
            groups.extend(replaced);
            let before = writer.commit(start * 2, number * 2 + 5, &files, replaced);

            let whole = writer.reload(None);
            assert_eq!((&writer.snapshot.timeline, outline(&writer.snapshot)), (&whole.timeline, outline(&whole)));
            // Going back is a load from the start, which must share as much.
            let back = Snapshot::load(&before.storage, &before.folder, before.timeline.clone(), Some(&writer.snapshot));
            let back = back.unwrap();
            assert_eq!(outline(&back), outline(&before));
            for slice in
                slices(&before).filter(|slice| groups.iter().all(|group| *slice.file_id != format!("g{group}")))
            {
                for other in [&writer.snapshot, &back] {
                    assert!(Arc::ptr_eq(slice, other.slice(&slice.partition, &slice.file_id).unwrap()));
                }
            }
        }
    }
}

#[test]
fn a_commit_that_is_rolled_back_takes_its_files_along() {
    let mut writer = Writer::new();
    writer.commit(10, 11, &[file(0, false, 10)], None);
    let before = writer.commit(20, 21, &[file(0, false, 20), file(1, true, 20)], None);
    let Snapshot { timeline, folder, .. } = &writer.snapshot;
    std::fs::remove_file(timeline.completed_path(folder, timeline.get(time(20)).unwrap())).unwrap();
    assert_eq!(outline(&writer.reload(Some(&writer.snapshot))), outline(&before));
}
