"""hudi-rs, another implementation of the format, reads the rows that lakewire wrote."""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from hudi import HudiReadOptions, HudiTable, HudiTableBuilder
from psycopg import Connection, sql

from conftest import Server

Row = tuple[object, ...]

META_COLUMNS = [
    f"_hoodie_{name}" for name in ("commit_time", "commit_seqno", "record_key", "partition_path", "file_name")
]
TABLE_TYPES = ["cow", "mor"]
AN_ID = str(UUID(int=0x0123456789ABCDEF0123456789ABCDEF))

# For each type, values as they are written in SQL and as hudi-rs should return them.
VALUES: dict[str, dict[str, object]] = {
    "boolean": {"true": True, "false": False},
    "tinyint": {"-128": -128, "127": 127},
    "smallint": {"-32768": -32768, "32767": 32767},
    "integer": {"-2147483648": -(2**31), "2147483647": 2**31 - 1},
    "bigint": {"-9223372036854775808": -(2**63), "9223372036854775807": 2**63 - 1},
    "real": {"1.5": 1.5, "-Infinity": float("-inf")},
    "double precision": {"0.1": 0.1, "1e300": 1e300, "Infinity": float("inf")},
    "numeric(5,2)": {"-999.99": Decimal("-999.99"), "0.5": Decimal("0.50")},
    "numeric(15,3)": {"-123456789012.345": Decimal("-123456789012.345")},
    "numeric(38,10)": {"9" * 28 + ".0000000001": Decimal("9" * 28 + ".0000000001")},
    "numeric": {"12345.678": "12345.678"},
    "text": {"": "", "it's 日本語\n🙂": "it's 日本語\n🙂"},
    "varchar(5)": {"héllo": "héllo"},
    "char(4)": {"ab": "ab"},
    "bytea": {r"\x00ff10": b"\x00\xff\x10", "": b""},
    "date": {"2024-02-29": date(2024, 2, 29), "1969-12-31": date(1969, 12, 31)},
    "time": {"01:02:03.000004": 3_723_000_004},
    "timestamp without time zone": {"1969-12-31 23:59:59.999999": datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC)},
    "timestamptz": {"2024-02-29 12:00:00.000001+02": datetime(2024, 2, 29, 10, 0, 0, 1, UTC)},
    "interval": {"1 day 02:03:04": "P0M1DT7384.000000000S"},
    "uuid": {AN_ID: AN_ID},
    "json": {'{"b":  1, "a": null}': '{"b":  1, "a": null}'},
    "jsonb": {'{"b":  1, "a": null}': '{"a": null, "b": 1}'},
    "vector(3)": {"[1,-2.5,0.1]": struct.pack("<3f", 1, -2.5, 0.1)},
    "vector(3, double)": {"[1,1e300,0.1]": struct.pack("<3d", 1, 1e300, 0.1)},
    "vector(3, int8)": {"[-128,0,127]": struct.pack("<3b", -128, 0, 127)},
    "vector": {"[1,2]": [1.0, 2.0], "[0.5]": [0.5]},
    "integer[]": {"{1,NULL,3}": [1, None, 3], "{}": []},
    "real[]": {"{0.5,-2}": [0.5, -2.0]},
    "text[]": {'{a,"",NULL,"b,c"}': ["a", "", None, "b,c"]},
    "date[]": {"{2024-02-29}": [date(2024, 2, 29)]},
    "numeric(5,2)[]": {"{1.25,NULL}": [Decimal("1.25"), None]},
}


def open_table(server: Server, name: str = "t") -> HudiTable:
    return HudiTableBuilder.from_base_uri(str(server.warehouse / "public" / name)).build()


def read(table: HudiTable, columns: Sequence[str], options: HudiReadOptions | None = None) -> list[Row]:
    rows = (row for batch in table.read(options) for row in batch.to_pylist())
    return [tuple(row[column] for column in columns) for row in rows]


def insert(db: Connection, rows: Sequence[Row]) -> None:
    """One statement, and so one commit."""
    values = (sql.SQL("({})").format(sql.SQL(", ").join(map(sql.Literal, row))) for row in rows)
    db.execute(sql.SQL("INSERT INTO t VALUES {}").format(sql.SQL(", ").join(values)))


def assert_both_read(server: Server, db: Connection, expected: Iterable[Row], name: str = "t") -> None:
    """lakewire and hudi-rs find the expected rows, and agree on their meta columns."""
    cursor = db.execute(f"SELECT *, {', '.join(META_COLUMNS)} FROM {name}")
    columns, ours = [column.name for column in cursor.description], cursor.fetchall()
    assert Counter(row[: -len(META_COLUMNS)] for row in ours) == Counter(expected)
    assert Counter(read(open_table(server, name), columns)) == Counter(ours)


@pytest.mark.parametrize("type_name", VALUES)
def test_each_type_and_its_null(server: Server, db: Connection, type_name: str) -> None:
    values = VALUES[type_name] | {None: None}
    db.execute(f"CREATE TABLE t (id int, value {type_name}) USING hudi")
    insert(db, list(enumerate(values)))
    assert sorted(read(open_table(server), ["id", "value"])) == list(enumerate(values.values()))


@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_all_types_in_one_table(server: Server, db: Connection, table_type: str) -> None:
    # Avro lets a named type be defined only once, so each type is used twice.
    types = [*VALUES, *VALUES]
    names = [f"c{index}" for index in range(len(types))]
    columns = ", ".join(f"{name} {type_name}" for name, type_name in zip(names, types, strict=True))
    db.execute(f"CREATE TABLE t ({columns}) USING hudi TBLPROPERTIES (type = '{table_type}')")
    written, expected = zip(*(next(iter(VALUES[type_name].items())) for type_name in types), strict=True)
    insert(db, [written])
    table = open_table(server)
    assert table.get_schema().names == names
    assert read(table, names) == [expected]


@pytest.mark.parametrize("table_type", TABLE_TYPES)
@pytest.mark.parametrize(
    ("key", "spelled"), [("id", "{id}"), ("name", "{name}"), ("id,name", "id:{id},name:{name}"), (None, None)]
)
def test_record_keys_over_several_commits(
    server: Server, db: Connection, table_type: str, key: str | None, spelled: str | None
) -> None:
    properties = f"type = '{table_type}'" + (f", primaryKey = '{key}'" if key else "")
    db.execute(f"CREATE TABLE t (id bigint, name text) USING hudi TBLPROPERTIES ({properties})")
    rows = [(number, f"name {number}") for number in range(12)]
    for end in (4, 8, 12):
        insert(db, rows[end - 4 : end])
        assert_both_read(server, db, rows[:end])

    table = open_table(server)
    assert table.is_mor == (table_type == "mor")
    keys = {key for (key,) in read(table, ["_hoodie_record_key"])}
    assert len(keys) == len(rows)
    if spelled:
        assert keys == {spelled.format(id=number, name=name) for number, name in rows}


@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_a_repeated_record_key_keeps_every_row(server: Server, db: Connection, table_type: str) -> None:
    db.execute(f"CREATE TABLE t (id int, n int) USING hudi TBLPROPERTIES (primaryKey = 'id', type = '{table_type}')")
    insert(db, [(1, 1), (1, 2)])
    insert(db, [(1, 3)])
    assert_both_read(server, db, [(1, 1), (1, 2), (1, 3)])


def test_a_table_declared_without_using_hudi(server: Server, db: Connection) -> None:
    db.execute("CREATE TABLE t (id int NOT NULL, body text)")
    assert_both_read(server, db, [])
    insert(db, [(1, "one"), (2, None)])
    assert_both_read(server, db, [(1, "one"), (2, None)])


@pytest.mark.parametrize("table_type", TABLE_TYPES)
@pytest.mark.parametrize(
    "value",
    [None, "", "__HIVE_DEFAULT_PARTITION__", "a b", "a/b", "a=b", "..", "100%", "a%2Fb", "#?*", "it's", "a\nb", "日本"],
)
def test_awkward_partition_values(server: Server, db: Connection, table_type: str, value: str | None) -> None:
    properties = f"primaryKey = 'id', type = '{table_type}'"
    db.execute(f"CREATE TABLE t (id int, part text) USING hudi PARTITIONED BY (part) TBLPROPERTIES ({properties})")
    rows = [(1, value), (2, "plain")]
    insert(db, rows)
    assert_both_read(server, db, rows)


def test_several_partition_columns_prune_alike(server: Server, db: Connection) -> None:
    db.execute("CREATE TABLE t (day date, id int, shop int, open boolean) USING hudi PARTITIONED BY (shop, day, open)")
    rows = [(date(2024, 1, 1) + timedelta(number % 2), number, number % 3 - 1, number < 6) for number in range(12)]
    insert(db, rows)
    assert_both_read(server, db, rows)
    table, one_shop = open_table(server), HudiReadOptions().with_filters([("shop", "=", "-1")])
    assert sorted(read(table, ["id"], one_shop)) == [(0,), (3,), (6,), (9,)]
    assert len(table.get_file_slices(one_shop)) < len(table.get_file_slices())


def test_earlier_commits_stay_readable(server: Server, db: Connection) -> None:
    db.execute("CREATE TABLE t (id int) USING hudi")
    for number in range(3):
        insert(db, [(number,)])
    table = open_table(server)
    for number, instant in db.execute("SELECT id, _hoodie_commit_time FROM t"):
        as_of = HudiReadOptions().with_as_of_timestamp(instant)
        assert sorted(read(table, ["id"], as_of)) == [(earlier,) for earlier in range(number + 1)]


def test_create_table_as_select(server: Server, db: Connection) -> None:
    db.execute("CREATE TABLE t (id int, part text, embedding vector(2)) USING hudi")
    insert(db, [(1, "a", "[1,2]"), (2, "b", None), (3, "c", "[5,6]")])
    db.execute("CREATE TABLE kept USING hudi PARTITIONED BY (part) AS SELECT *, id * 2 AS twice FROM t WHERE id < 3")
    rows = read(open_table(server, "kept"), ["id", "part", "embedding", "twice"])
    assert sorted(rows) == [(1, "a", struct.pack("<2f", 1, 2), 2), (2, "b", None, 4)]


@pytest.mark.parametrize("copy_format", ["text", "binary"])
def test_copy_of_more_than_one_row_group(server: Server, db: Connection, copy_format: str) -> None:
    dimension, count = 1000, 5000
    db.execute(f"CREATE TABLE t (id bigint, body text, embedding vector({dimension})) USING hudi")
    expected = []
    with db.cursor().copy(f"COPY t FROM STDIN (FORMAT {copy_format})") as copy:
        if copy_format == "binary":
            copy.set_types(["int8", "text", "bytea"])
        for number in range(count):
            body = None if number % 5 == 0 else f"tab\t, newline\n and \\ {number}"
            vector = range(number, number + dimension)
            if number % 700 == 1:
                sent = None
            elif copy_format == "binary":
                sent = struct.pack(f">hh{dimension}f", dimension, 0, *vector)
            else:
                sent = str(list(vector))
            copy.write_row((number, body, sent))
            expected.append((number, body, sent and struct.pack(f"<{dimension}f", *vector)))
    assert Counter(read(open_table(server), ["id", "body", "embedding"])) == Counter(expected)


@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_a_failed_statement_stores_nothing(server: Server, db: Connection, table_type: str) -> None:
    columns = "id int, part text, embedding vector(2)"
    db.execute(f"CREATE TABLE t ({columns}) USING hudi PARTITIONED BY (part) TBLPROPERTIES (type = '{table_type}')")
    insert(db, [(1, "old", None)])
    with pytest.raises(psycopg.DataError):
        insert(db, [(2, "old", "[1,2]"), (3, "new", "[1,2,3]")])
    with pytest.raises(psycopg.DataError), db.cursor().copy("COPY t FROM STDIN") as copy:
        # Enough rows come first for the write to have begun.
        for number in range(100_000):
            copy.write_row((number, "new" if number % 2 else "old", "[1,2]"))
        copy.write_row((0, "new", "[NaN,2]"))
    assert_both_read(server, db, [(1, "old", None)])
    insert(db, [(4, "new", None)])
    assert_both_read(server, db, [(1, "old", None), (4, "new", None)])


# What each change makes of the rows (1, "10", 5, "p") and (2, "21", 6, "q"), and a new row that fits it.
ALTERATIONS: dict[str, list[Row]] = {
    "ADD c text": [(1, "10", 5, "p", None), (2, "21", 6, "q", None), (3, "30", 7, "q", "c")],
    "ADD c int NOT NULL DEFAULT 4": [(1, "10", 5, "p", 4), (2, "21", 6, "q", 4), (3, "30", 7, "q", 8)],
    "DROP a": [(1, 5, "p"), (2, 6, "q"), (3, 7, "q")],
    "DROP a; ALTER TABLE t ADD a text": [(1, 5, "p", None), (2, 6, "q", None), (3, 7, "q", "a")],
    "RENAME a TO c": [(1, "10", 5, "p"), (2, "21", 6, "q"), (3, "30", 7, "q")],
    "ALTER a TYPE int USING a::int": [(1, 10, 5, "p"), (2, 21, 6, "q"), (3, 30, 7, "q")],
    "ALTER id TYPE bigint": [(1, "10", 5, "p"), (2, "21", 6, "q"), (2**40, "30", 7, "q")],
    "ALTER a SET NOT NULL, ADD UNIQUE (a)": [(1, "10", 5, "p"), (2, "21", 6, "q"), (3, "30", 7, "q")],
    "ALTER b DROP NOT NULL": [(1, "10", 5, "p"), (2, "21", 6, "q"), (3, "30", None, "q")],
    "DROP PARTITION (part = 'q')": [(1, "10", 5, "p"), (3, "30", 7, "q")],
}


@pytest.mark.parametrize("table_type", TABLE_TYPES)
@pytest.mark.parametrize("action", ALTERATIONS)
def test_each_kind_of_alter_table(server: Server, db: Connection, table_type: str, action: str) -> None:
    columns = "id int PRIMARY KEY, a text, b int NOT NULL, part text"
    db.execute(f"CREATE TABLE t ({columns}) USING hudi PARTITIONED BY (part) TBLPROPERTIES (type = '{table_type}')")
    insert(db, [(1, "10", 5, "p"), (2, "20", 6, "q")])
    db.execute("UPDATE t SET a = '21' WHERE id = 2")
    db.execute(f"ALTER TABLE t {action}")
    rows = ALTERATIONS[action]
    assert_both_read(server, db, rows[:-1])
    insert(db, rows[-1:])
    db.execute("UPDATE t SET b = b WHERE id = 1")
    assert_both_read(server, db, rows)
