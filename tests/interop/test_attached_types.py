"""Writing to attached tables with types and keys that only other engines declare."""

import json
import shutil
from pathlib import Path

import psycopg
import pytest
from psycopg import Connection, sql
from psycopg.types.json import Jsonb

from test_spark_tables import SparkTable, attach, unzip

TYPES = ["COPY_ON_WRITE", "MERGE_ON_READ"]


def attach_writable(db: Connection, name: str, into: Path, table_type: str) -> SparkTable:
    """As after an upgrade to version 9 with the metadata table switched off. The last line for a key counts."""
    table = unzip(db, name, into)
    shutil.rmtree(table.folder / ".hoodie/metadata", ignore_errors=True)
    properties = table.folder / ".hoodie/hoodie.properties"
    lines = [line for line in properties.read_text().splitlines() if "table.metadata.partitions" not in line]
    properties.write_text("\n".join([*lines, "hoodie.table.version=9", f"hoodie.table.type={table_type}"]))
    table.attach()
    return table


@pytest.mark.parametrize("table_type", TYPES)
def test_records_and_maps_outlast_a_rewrite_and_can_be_written(db: Connection, tmp_path: Path, table_type: str) -> None:
    table = attach_writable(db, "cow_v8_nonpartitioned", tmp_path, table_type)
    nested = 'SELECT id, "arrayField", "mapField", "structField" FROM t ORDER BY id'
    before = db.execute(nested).fetchall()
    db.execute("UPDATE t SET name = 'changed' WHERE id < 3")
    assert any(table.folder.glob(".*.log.*")) == (table_type == "MERGE_ON_READ")
    assert db.execute(nested).fetchall() == before
    assert table.ours("t") == table.theirs()

    record = {"field1": "new", "field2": None, "child_struct": {"child_field1": 0.1, "child_field2": True}}
    db.execute('UPDATE t SET "structField" = %s, "mapField" = NULL WHERE id = 1', [Jsonb(record)])
    assert db.execute(nested).fetchall() == [(1, before[0][1], None, record), *before[1:]]
    db.execute("DELETE FROM t WHERE id = 2")
    assert table.ours("t") == table.theirs()
    with pytest.raises(psycopg.errors.DataError, match='"field3" is not the name of a field'):
        db.execute('UPDATE t SET "structField" = %s', [Jsonb({"field3": 1})])


@pytest.mark.parametrize("table_type", TYPES)
def test_avro_types_that_sql_lacks(db: Connection, tmp_path: Path, table_type: str) -> None:
    types = {
        "id": "int",
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "kind": {"type": "enum", "name": "kind", "symbols": ["A", "B"]},
        "hash": {"type": "fixed", "name": "hash", "size": 2},
        "grid": {"type": "array", "items": {"type": "array", "items": "kind"}},
    }
    schema = {"type": "record", "name": "r", "fields": [{"name": name, "type": of} for name, of in types.items()]}
    properties = {"name": "t", "type": table_type, "version": 9, "recordkey.fields": "id"}
    folder = tmp_path / "t"
    (folder / ".hoodie/timeline").mkdir(parents=True)
    lines = (
        f"hoodie.table.{key}={value}" for key, value in (properties | {"create.schema": json.dumps(schema)}).items()
    )
    (folder / ".hoodie/hoodie.properties").write_text("\n".join(lines))
    db.execute(sql.SQL("CREATE TABLE t USING hudi LOCATION {}").format(str(folder)))

    db.execute("""INSERT INTO t VALUES (1, '2026-01-02 03:04:05.678901Z', -1.5, 'A', '\\x0102', '[["B"], []]')""")
    db.execute("UPDATE t SET kind = 'B' WHERE at = '2026-01-02 03:04:05.678Z'")
    assert db.execute("SELECT price::text, kind, hash, grid FROM t").fetchall() == [
        ("-1.50", "B", b"\1\2", [["B"], []])
    ]
    for misfit in ("kind = 'C'", "hash = '\\x01'", """grid = '[["C"]]'""", "grid = '[null]'"):
        with pytest.raises(psycopg.Error, match="a value does not fit column"):
            db.execute(f"UPDATE t SET {misfit}")


def test_timestamp_keys_give_sparks_partitions(db: Connection, tmp_path: Path) -> None:
    table = attach_writable(db, "mor_v9_timebasedkeygen_nonhivestyle", tmp_path, "MERGE_ON_READ")
    paths = "SELECT ts_str, _hoodie_partition_path FROM t"
    before = db.execute(paths).fetchall()
    db.execute("INSERT INTO t (txn_id, txn_ts, ts_str) SELECT txn_id || '+', txn_ts, ts_str FROM t")
    assert sorted(db.execute(paths).fetchall()) == sorted(before * 2)
    assert table.ours("t") == table.theirs()


def test_a_new_table_with_timestamp_keys(db: Connection) -> None:
    db.execute(
        """CREATE TABLE t (id int, at bigint) USING hudi PARTITIONED BY (at) TBLPROPERTIES (primaryKey = 'id',
        'hoodie.keygen.timebased.timestamp.type' = 'UNIX_TIMESTAMP',
        'hoodie.keygen.timebased.output.dateformat' = 'yyyy-MM-dd')"""
    )
    db.execute("INSERT INTO t VALUES (1, 86399), (2, 86400)")
    assert db.execute("SELECT id, _hoodie_partition_path FROM t WHERE at = 86400").fetchall() == [(2, "at=1970-01-02")]


def test_a_custom_merge_is_refused_by_name(db: Connection, tmp_path: Path) -> None:
    table = attach(db, "mor_v9_txns_nonpart_nometa", tmp_path)
    db.execute("DROP TABLE t")
    properties = table.folder / ".hoodie/hoodie.properties"
    properties.write_text(properties.read_text().replace("EVENT_TIME_ORDERING", "CUSTOM"))
    with pytest.raises(
        psycopg.errors.FeatureNotSupported, match=r"reading a table with hoodie\.record\.merge\.mode = CUSTOM"
    ):
        table.attach()
