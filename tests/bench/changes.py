"""Times key look-ups and single-row commits on a million rows, and a search before and after 1% of them change."""

import argparse
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import corpus as corpora
from corpus import CACHE, Corpus
from servers import BINARY, TEXT, Lakewire, Postgres, Server, checked, postgres_server, vector_bytes
from speed import Results, milliseconds, report

SIZES = (10_000, 1_000_000)
LOOK_UPS, COMMITS, SEARCHES = 5000, 1000, 200
LANCE_COMMITS = 30


def median_time(action: Callable[[int], object], arguments: Iterable[int]) -> float:
    return statistics.median(milliseconds(partial(action, argument))[0] for argument in arguments)


def sized(corpus: Corpus, count: int) -> Corpus:
    """The corpus's rows over and over, each vector moved a little, with ids in no order."""
    random, sources = np.random.default_rng(0), np.arange(count) % len(corpus.rows)
    vectors = corpus.vectors[sources]
    vectors += random.standard_normal(vectors.shape, np.float32) * 0.02
    rows = corpora.to_table(corpus.rows["body"].take(sources).to_pylist(), vectors)
    return replace(
        corpus, name=f"changes_{count}", rows=rows.set_column(0, "id", [random.permutation(count)]), vectors=vectors
    )


def synced_file(scratch: Path) -> float:
    """Creates a small file, and syncs it and its folder, without which its name could be lost."""
    scratch.mkdir()
    descriptor = os.open(scratch, os.O_RDONLY)

    def create(number: int) -> None:
        with open(scratch / str(number), "wb", buffering=0) as file:
            file.write(bytes(2000))
            os.fsync(file.fileno())
        os.fsync(descriptor)

    try:
        return median_time(create, range(COMMITS))
    finally:
        os.close(descriptor)


class KeyedLakewire(Lakewire):
    def create_table(self, table: str) -> str:
        return f"CREATE TABLE {table} ({self.columns}, PRIMARY KEY (id))"


class KeyedPostgres(Postgres):
    def create_table(self, table: str) -> str:
        return f"CREATE TABLE {table} ({self.columns} STORAGE PLAIN, PRIMARY KEY (id))"


def statement(server: Server, sql: str, formats: list[int]) -> Callable[..., bytes]:
    """A prepared statement that must concern exactly one row. Gives its first value, if it returns one."""
    server.statements += 1
    link, name = server.db.pgconn, f"change{server.statements}".encode()
    checked(link.prepare(name, sql.encode()))

    def run(*values: bytes) -> bytes:
        result = checked(link.exec_prepared(name, values, formats))
        if result.command_tuples != 1:
            raise RuntimeError(f"{sql} concerned {result.command_tuples} rows")
        return (result.get_value(0, 0) or b"") if result.ntuples else b""

    return run


def time_server(server: Server, results: Results) -> None:
    rows, table, random = server.corpus.rows, server.table, np.random.default_rng(1)
    count, ids, bodies = len(rows), rows["id"].to_pylist(), rows["body"].to_pylist()
    server.load()()
    if isinstance(server, Postgres):
        server.db.execute(f"VACUUM ANALYZE {table}")
        server.db.execute("CHECKPOINT")

    def record(row: str, action: Callable[[int], object], arguments: Iterable[int]) -> None:
        results[f"{row}, {count:,} rows"][server.name] = median_time(action, arguments)

    select = statement(server, f"SELECT body, shelf FROM {table} WHERE id = $1", [TEXT])

    def look_ups(row: str) -> None:
        for place in random.integers(count, size=LOOK_UPS).tolist():
            if select(b"%d" % ids[place]).decode() != bodies[place]:
                raise RuntimeError(f"{server.name} gave the wrong row for id {ids[place]}")
        record(row, lambda key: select(b"%d" % key), random.integers(count, size=LOOK_UPS).tolist())

    look_ups("key look-up")
    if isinstance(server, Lakewire) and count == max(SIZES):
        time_searches(server, results)
        server.load()()
    vector = vector_bytes(server.corpus.queries[0])
    insert = statement(server, f"INSERT INTO {table} VALUES ($1, 0, 'a new row', $2)", [TEXT, BINARY])
    update = statement(server, f"UPDATE {table} SET shelf = $1 WHERE id = $2", [TEXT, TEXT])
    record("insert", lambda key: insert(b"%d" % key, vector), range(count, count + COMMITS))
    record("update", lambda key: update(b"7", b"%d" % key), random.integers(count, size=COMMITS).tolist())
    look_ups("key look-up after those commits")


def time_searches(server: Lakewire, results: Results) -> None:
    queries, search = server.corpus.queries, server.exact(None)

    def timed() -> float:
        return median_time(lambda query: search(queries[query], range(0)), range(SEARCHES))

    timed()
    results["search"][server.name] = timed()
    count = len(server.corpus.rows)
    changed = np.random.default_rng(2).permutation(count)[: count // 100]
    new_vectors = queries[-len(changed) :]
    source = corpora.to_table([""] * len(changed), new_vectors).set_column(0, "id", [changed])
    server.load_into("speed_changed", source)()
    merge = (
        f"MERGE INTO {server.table} t USING speed_changed c ON t.id = c.id "
        "WHEN MATCHED THEN UPDATE SET embedding = c.embedding"
    )
    results["change 1% of the vectors"][server.name] = milliseconds(lambda: server.db.execute(merge))[0]
    time_ms, hits = milliseconds(lambda: search(new_vectors[0], range(0)))
    if changed[0] not in hits:
        raise RuntimeError("the search did not find a changed row")
    results["first search after that"][server.name] = time_ms
    results["search after that"][server.name] = timed()


def time_lancedb(corpus: Corpus, results: Results) -> None:
    import lancedb
    from lancedb.index import BTree

    count, random = len(corpus.rows), np.random.default_rng(1)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        table = lancedb.connect(folder).create_table("rows", corpus.rows)
        table.create_index("id", config=BTree())

        def look_up(key: int) -> object:
            return table.search().where(f"id = {key}").select(["body", "shelf"]).to_arrow()

        actions: dict[str, Callable[[int], object]] = {
            "key look-up": look_up,
            "insert": lambda key: table.add(corpus.rows.slice(0, 1).set_column(0, "id", pa.array([count + key]))),
            "update": lambda key: table.update(f"id = {key}", {"shelf": 7}),
        }
        for row, action in actions.items():
            keys = random.integers(count, size=LANCE_COMMITS).tolist()
            results[f"{row}, {count:,} rows"]["lancedb"] = median_time(action, keys)


def main() -> int:
    parser = argparse.ArgumentParser(prog="run changes", description=__doc__)
    parser.add_argument("dsn", help="a running lakewire")
    parser.add_argument("--disk", type=Path, default=CACHE, help="a folder on the warehouse's disk")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()

    results: Results = defaultdict(dict)
    dictionary = corpora.load("dictionary")
    sizes = {count: sized(dictionary, count) for count in SIZES}
    # Nothing is deleted until lakewire is done: for minutes after, ext4 can take much longer to create a file.
    with tempfile.TemporaryDirectory(dir=options.disk) as scratch:
        servers = [KeyedLakewire(corpus, options.dsn, "mor") for corpus in sizes.values()]
        for server in servers:
            time_server(server, results)
            print(f"one synced file: {synced_file(Path(scratch) / server.table):.3f} ms")
    for server in servers:
        server.db.execute(f"DROP TABLE {server.table}")
    for corpus in [] if options.alone else sizes.values():
        with postgres_server() as dsn:
            time_server(KeyedPostgres(corpus, dsn), results)
        time_lancedb(corpus, results)
    report(results, ["lakewire"] if options.alone else ["lakewire", "postgres", "lancedb"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
