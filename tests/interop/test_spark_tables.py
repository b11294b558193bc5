"""lakewire reads the tables that Hudi on Spark wrote, and finds the rows that hudi-rs finds."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import psycopg
import pyarrow.parquet
import pytest
from hudi import HudiQueryType, HudiReadOptions, HudiTableBuilder
from psycopg import Connection, sql
from psycopg.rows import dict_row

ARCHIVES = Path(__file__).resolve().parents[2].parent / "shared" / "hudi-tables"
LANCE = "cow_v9_lance_nonpartitioned"
TABLES = sorted(path.stem for path in ARCHIVES.glob("*.zip") if path.stem != LANCE)
META_COLUMNS = ["_hoodie_commit_time", "_hoodie_commit_seqno", "_hoodie_record_key", "_hoodie_partition_path"]

if not TABLES:
    if os.environ.get("CI"):
        pytest.fail(f"there are no Spark tables in {ARCHIVES}", pytrace=False)
    pytest.skip(f"there are no Spark tables in {ARCHIVES}", allow_module_level=True)

Rows = Counter[object]


def comparable(value: object) -> object:
    """A hashable form, alike for both readers: hudi-rs gives a map as a list of pairs."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = dict(value)
    if isinstance(value, dict):
        return tuple(sorted((key, comparable(part)) for key, part in value.items()))
    if isinstance(value, list):
        return tuple(map(comparable, value))
    # A FLOAT reaches us as its shortest text, and hudi-rs widened.
    return float(f"{value:.7g}") if isinstance(value, float) else value


def as_rows(records: Iterable[Mapping[str, object]]) -> Rows:
    """Without the file's name, which says where a row lies and not what it is."""
    named = ({name.lower(): value for name, value in record.items()} for record in records)
    return Counter(comparable({name: row[name] for name in row if name != "_hoodie_file_name"}) for row in named)


@dataclass
class Commit:
    requested: str
    completed: str


@dataclass
class SparkTable:
    db: Connection
    folder: Path

    @property
    def has_meta_fields(self) -> bool:
        return "hoodie.populate.meta.fields=false" not in (self.folder / ".hoodie/hoodie.properties").read_text()

    def attach(self) -> None:
        self.db.execute(sql.SQL("CREATE TABLE t USING hudi LOCATION {}").format(str(self.folder)))

    def commits(self) -> list[Commit]:
        """Version 6 has no completion times."""
        names = (path.name for folder in (".hoodie", ".hoodie/timeline") for path in self.folder.glob(f"{folder}/*"))
        found = (re.fullmatch(r"(\d+)(?:_(\d+))?\.(?:delta|replace)?commit", name) for name in sorted(names))
        return [Commit(name[1], name[2] or name[1]) for name in found if name]

    def ours(self, source: str, *parameters: str) -> Rows:
        columns = ", ".join(["*", *META_COLUMNS] if self.has_meta_fields else ["*"])
        return as_rows(self.db.cursor(row_factory=dict_row).execute(f"SELECT {columns} FROM {source}", parameters))

    def theirs(self, options: HudiReadOptions | None = None) -> Rows:
        batches = HudiTableBuilder.from_base_uri(str(self.folder)).build().read(options)
        return as_rows(row for batch in batches for row in batch.to_pylist())

    def files(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


def unzip(db: Connection, name: str, into: Path) -> SparkTable:
    with ZipFile(ARCHIVES / f"{name}.zip") as archive:
        archive.extractall(into)
    return SparkTable(db, into / name.split("_", 1)[1])


def attach(db: Connection, name: str, into: Path) -> SparkTable:
    table = unzip(db, name, into)
    table.attach()
    return table


@pytest.mark.parametrize("name", TABLES)
def test_every_way_of_reading(db: Connection, tmp_path: Path, name: str) -> None:
    table = attach(db, name, tmp_path)
    assert table.ours("t") == table.theirs()
    assert bool(table.ours("t")) != name.endswith("_empty")
    base_files = HudiReadOptions().with_hudi_option("hoodie.read.use.read_optimized.mode", "true")
    assert table.ours("hudi_query('t', 'read_optimized')") == table.theirs(base_files)

    commits = table.commits()
    for commit in commits:
        then = HudiReadOptions().with_as_of_timestamp(commit.requested)
        assert table.ours("t TIMESTAMP AS OF %s", commit.requested) == table.theirs(then), commit

    changes = HudiReadOptions().with_query_type(HudiQueryType.Incremental)
    assert table.ours("hudi_table_changes('t', 'latest_state', 'earliest')") == table.ours("t")
    for place, start in enumerate(commits):
        for end in commits[place + 1 :]:
            ours = table.ours("hudi_table_changes('t', 'latest_state', %s, %s)", start.completed, end.completed)
            between = changes.with_start_timestamp(start.completed).with_end_timestamp(end.completed)
            assert ours == table.theirs(between), (start, end)


@pytest.mark.parametrize("name", TABLES)
def test_replaying_cdc_gives_each_state(db: Connection, tmp_path: Path, name: str) -> None:
    table = attach(db, name, tmp_path)
    changes = db.execute("SELECT op, ts_ms, before, after FROM hudi_table_changes('t', 'cdc', 'earliest')").fetchall()
    cursor = db.execute("SELECT * FROM t")
    plain = [column.name for column in cursor.description or [] if column.type_display in ("text", "int4", "int8")]
    assert plain

    def image(text: str) -> tuple[object, ...]:
        return tuple(json.loads(text)[column] for column in plain)

    state: Rows = Counter()
    query = sql.SQL("SELECT {} FROM t TIMESTAMP AS OF %s").format(sql.SQL(", ").join(map(sql.Identifier, plain)))
    for commit in table.commits():
        for op, _, before, after in (change for change in changes if change[1] == commit.requested):
            assert (before is None, after is None) == (op == "i", op == "d")
            state.subtract([image(before)] if before else [])
            state.update([image(after)] if after else [])
        assert state == Counter(db.execute(query, [commit.requested])), commit


def test_compaction_and_clustering_change_no_rows(db: Connection, tmp_path: Path) -> None:
    attach(db, "mor_v9_txns_nonpart_nometa", tmp_path)
    services = "SELECT timestamp FROM hudi_query_timeline('t') WHERE action IN ('commit', 'replacecommit')"
    changed = "SELECT ts_ms FROM hudi_table_changes('t', 'cdc', 'earliest')"
    assert len(db.execute(services).fetchall()) == 2
    assert db.execute(f"{services} INTERSECT {changed}").fetchall() == []


def test_lance_files_are_refused(db: Connection, tmp_path: Path) -> None:
    with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"hoodie\.table\.base\.file\.format = LANCE"):
        attach(db, LANCE, tmp_path)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cow_v6_nonpartitioned", "hoodie.table.version = 6"),
        ("mor_v6_nonpartitioned", "hoodie.table.version = 6"),
        ("cow_v8_nonpartitioned", "hoodie.table.version = 8"),
        ("cow_v9_txns_simple_meta", "hoodie.table.metadata.partitions = "),
        ("mor_v9_txns_simple_meta", "hoodie.table.metadata.partitions = "),
    ],
)
def test_refused_writes_and_drop_leave_the_files_alone(db: Connection, tmp_path: Path, name: str, reason: str) -> None:
    table = unzip(db, name, tmp_path)
    files = table.files()
    table.attach()
    for statement in ("INSERT INTO t SELECT * FROM t", "DELETE FROM t", "TRUNCATE t"):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match=f"writing to a table with .*{reason}"):
            db.execute(statement)
    db.execute("DROP TABLE t")
    assert table.files() == files


@pytest.mark.parametrize("name", ["mor_v6_trips_8i1u", "mor_v9_txns_simple_overwrite"])
def test_another_writers_commit_shows_up_when_it_completes(db: Connection, tmp_path: Path, name: str) -> None:
    table = unzip(db, name, tmp_path)
    *_, earlier, last = table.commits()
    before, after = table.theirs(HudiReadOptions().with_as_of_timestamp(earlier.requested)), table.theirs()
    timeline = table.folder / (".hoodie" if "v6" in name else ".hoodie/timeline")
    (completed,) = timeline.glob(f"{last.requested}*commit")
    held_back = completed.rename(tmp_path / "held back")
    table.attach()
    assert table.ours("t") == before != after
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"commit {last.requested} has not finished"):
        table.ours("t TIMESTAMP AS OF %s", last.requested)
    held_back.rename(completed)
    assert table.ours("t") == after


def test_show_commits_gives_the_totals_in_sparks_metadata(db: Connection, tmp_path: Path) -> None:
    table = attach(db, "mor_v6_nonpartitioned", tmp_path)
    last = table.commits()[-1].requested
    newest = db.execute("CALL show_commits(table => 't', limit => %s)", [1]).fetchall()
    assert newest == [(last, None, "deltacommit", 11721 + 440618, 1, 1, 1, 2, 1, 0)]


def test_a_pending_compaction_hides_no_logs(db: Connection, tmp_path: Path) -> None:
    table = attach(db, "mor_v9_txns_nonpart_nometa", tmp_path)
    (compaction,) = table.folder.glob(".hoodie/timeline/*.commit")
    planned = compaction.name.split("_")[0]
    query = "SELECT txn_id, amount, txn_type FROM t TIMESTAMP AS OF %s ORDER BY txn_id"
    rows = db.execute(query, [planned]).fetchall()
    compaction.unlink()
    assert db.execute(query, [planned]).fetchall() == rows
    assert ("compaction", "INFLIGHT") in db.execute("SELECT action, state FROM hudi_query_timeline('t')").fetchall()


def archive(table: SparkTable, count: int) -> None:
    """Moves the first commits to the timeline's history, as Hudi does. None of the tables is that old."""
    timeline, rows = table.folder / ".hoodie/timeline", []
    for commit in table.commits()[:count]:
        (completed,) = timeline.glob(f"{commit.requested}_*")
        times = {"instantTime": commit.requested, "completionTime": commit.completed}
        rows.append(times | {"action": completed.suffix[1:], "metadata": completed.read_bytes()})
        for path in list(timeline.glob(f"{commit.requested}*")):
            path.unlink()
    path = timeline / "history" / f"{rows[0]['instantTime']}_{rows[-1]['instantTime']}_0.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    manifest = {"files": [{"fileName": path.name, "fileLen": path.stat().st_size}]}
    path.with_name("manifest_1").write_text(json.dumps(manifest))
    path.with_name("_version_").write_text("1")


def test_an_archived_timeline(db: Connection, tmp_path: Path) -> None:
    table = attach(db, "mor_v9_txns_nonpart_nometa", tmp_path)
    commits = table.commits()
    sources = [
        "t",
        f"t TIMESTAMP AS OF '{commits[3].requested}'",
        f"hudi_table_changes('t', 'latest_state', '{commits[0].completed}')",
    ]
    listings = [
        "SELECT * FROM hudi_query_timeline('t', 'true')",
        "SELECT * FROM hudi_filesystem_view('t')",
        f"SELECT * FROM hudi_table_changes('t', 'cdc', '{commits[2].completed}')",
    ]

    def read() -> list[object]:
        return [*map(table.ours, sources), *(db.execute(query).fetchall() for query in listings)]

    before = read()
    archive(table, 3)
    assert read() == before
    assert len(db.execute("SELECT * FROM hudi_query_timeline('t')").fetchall()) == len(commits) - 3
    for source in (f"t TIMESTAMP AS OF '{commits[1].requested}'", "hudi_table_changes('t', 'cdc', 'earliest')"):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="the timeline has been archived"):
            db.execute(f"SELECT * FROM {source}")


def test_a_time_that_the_cleaner_has_passed_is_refused(db: Connection, tmp_path: Path) -> None:
    table = attach(db, "cow_v9_txns_nonpart_nometa", tmp_path)
    cleaned, retained = (commit.requested for commit in table.commits()[1:3])

    def avro_text(text: str) -> bytes:
        length = len(text) * 2
        return (bytes([length]) if length < 128 else bytes([length % 128 + 128, length // 128])) + text.encode()

    # An Avro container of one record, with the one field of a clean that matters here.
    schema = {"type": "record", "name": "Clean", "fields": [{"name": "earliestCommitToRetain", "type": "string"}]}
    header = b"Obj\x01\x02" + avro_text("avro.schema") + avro_text(json.dumps(schema)) + b"\0" + bytes(16)
    clean = header + bytes([2, 2 * 18]) + avro_text(retained) + bytes(16)
    (table.folder / ".hoodie/timeline/20261231000000000_20261231000000001.clean").write_bytes(clean)
    assert table.ours("t TIMESTAMP AS OF %s", retained)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"from before {retained} have been cleaned"):
        table.ours("t TIMESTAMP AS OF %s", cleaned)
