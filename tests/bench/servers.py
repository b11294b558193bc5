"""The two servers that speak PostgreSQL's protocol. They get the same client, formats and round trips."""

import os
import shutil
import struct
import subprocess
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pyarrow as pa
from psycopg.pq.abc import PGresult

from corpus import CACHE, Corpus, Floats, matrix
from engine import Batch, Engine, K, Load, Search, where

TEXT, BINARY = 0, 1
COPY_CHUNK = 1 << 20
POSTGRES_PORT = 55433


def vector_bytes(vector: Floats) -> bytes:
    return struct.pack(">hh", len(vector), 0) + vector.astype(">f4").tobytes()


def copy_bytes(rows: pa.Table) -> bytes:
    parts = [b"PGCOPY\n\xff\r\n\0" + bytes(8)]
    ids, shelves, bodies = (rows[name].to_pylist() for name in ("id", "shelf", "body"))
    for row_id, shelf, body, vector in zip(ids, shelves, bodies, matrix(rows), strict=True):
        text, embedding = body.encode(), vector_bytes(vector)
        head = struct.pack(">hiqiii", 4, 8, row_id, 4, shelf, len(text))
        parts.append(head + text + struct.pack(">i", len(embedding)) + embedding)
    return b"".join([*parts, b"\xff\xff"])


def checked(result: PGresult) -> PGresult:
    if result.error_message:
        raise RuntimeError(result.error_message.decode())
    return result


class Server(Engine):
    def __init__(self, corpus: Corpus, dsn: str) -> None:
        super().__init__(corpus)
        self.db = psycopg.connect(dsn, autocommit=True)
        self.table, self.statements = f"speed_{corpus.name}", 0
        self.columns = f"id bigint, shelf int, body text, embedding vector({corpus.vectors.shape[1]})"

    @abstractmethod
    def create_table(self, table: str) -> str: ...

    def load_into(self, table: str, rows: pa.Table) -> Load:
        payload = copy_bytes(rows)
        self.db.execute(f"DROP TABLE IF EXISTS {table}")
        self.db.execute(self.create_table(table))

        def copy() -> None:
            with self.db.cursor().copy(f"COPY {table} (id, shelf, body, embedding) FROM STDIN (FORMAT binary)") as sink:
                for start in range(0, len(payload), COPY_CHUNK):
                    sink.write(payload[start : start + COPY_CHUNK])

        return copy

    def load(self) -> Load:
        return self.load_into(self.table, self.corpus.rows)

    def prepare(self, sql: str, encode_filter: Callable[[range], list[bytes]]) -> Search:
        """`$1` is the query vector, and the filter's parameters follow. Calls libpq directly, to time little else."""
        self.statements += 1
        link, name = self.db.pgconn, f"speed{self.statements}".encode()
        checked(link.prepare(name, sql.encode()))
        formats = [BINARY] + [TEXT] * len(encode_filter(range(0)))

        def search(vector: Floats, values: range) -> list[int]:
            result = checked(link.exec_prepared(name, [vector_bytes(vector), *encode_filter(values)], formats))
            return [int(result.get_value(row, 0) or -1) for row in range(result.ntuples)]

        return search


class Lakewire(Server):
    name = "lakewire"
    keeps_rows = False

    def __init__(self, corpus: Corpus, dsn: str, table_type: str) -> None:
        super().__init__(corpus, dsn)
        self.properties = f"primaryKey = 'id', type = '{table_type}'"

    def create_table(self, table: str) -> str:
        return f"CREATE TABLE {table} ({self.columns}) USING hudi TBLPROPERTIES ({self.properties})"

    def exact(self, column: str | None) -> Search:
        arguments = f"'{self.table}', 'embedding', $1, {K}, '{self.corpus.metric}', 'brute_force', $2"
        sql = f"SELECT id, body FROM hudi_vector_search({arguments})"
        return self.prepare(sql, lambda values: [where(column, values).encode()])

    def batch(self, queries: pa.Table) -> Batch:
        self.load_into("speed_queries", queries)()
        sql = (
            f"SELECT _hudi_query_id, id FROM hudi_vector_search_batch('{self.table}', 'embedding', "
            f"'speed_queries', 'embedding', {K}, '{self.corpus.metric}', 'brute_force')"
        )

        def run() -> list[list[int]]:
            hits: list[list[int]] = [[] for _ in range(len(queries))]
            for query, row_id in self.db.execute(sql):
                hits[query].append(row_id)
            return hits

        return run


class Postgres(Server):
    """PostgreSQL with pgvector, B-trees on the filtered columns, and enough memory to hold everything."""

    name = "postgres"

    def __init__(self, corpus: Corpus, dsn: str) -> None:
        super().__init__(corpus, dsn)
        self.db.execute("CREATE EXTENSION IF NOT EXISTS vector")

    def create_table(self, table: str) -> str:
        return f"CREATE TABLE {table} ({self.columns} STORAGE PLAIN)"

    def exact(self, column: str | None) -> Search:
        for indexed in ("id", "shelf"):
            self.db.execute(f"CREATE INDEX IF NOT EXISTS {self.table}_{indexed} ON {self.table} ({indexed})")
        self.db.execute(f"VACUUM ANALYZE {self.table}")
        operator = {"cosine": "<=>", "l2": "<->"}[self.corpus.metric]
        condition = f"{column} >= $2 AND {column} < $3" if column else "true"
        # Adding zero keeps any approximate index out of the plan.
        sql = f"SELECT id, body FROM {self.table} WHERE {condition} ORDER BY (embedding {operator} $1) + 0 LIMIT {K}"
        return self.prepare(sql, lambda values: [b"%d" % values.start, b"%d" % values.stop] if column else [])


@contextmanager
def postgres_server() -> Iterator[str]:
    """Starts the peer server on a loopback port, and gives its DSN. PostgreSQL refuses to run as root."""
    home = Path(os.environ["LAKEWIRE_BENCH_PG"])
    data, user = home / "data", "nobody" if os.geteuid() == 0 else None

    def call(program: str, *arguments: str | Path) -> None:
        command = [home / "bin" / program, "-D", data, *arguments]
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    if not data.exists():
        data.mkdir()
        if user:
            shutil.chown(data, user)
        shutil.rmtree(CACHE / "peers" / Postgres.name, ignore_errors=True)
        call("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")
    settings = (
        f"port={POSTGRES_PORT} listen_addresses=127.0.0.1 unix_socket_directories= shared_buffers=4GB work_mem=256MB "
        "maintenance_work_mem=4GB max_wal_size=8GB random_page_cost=1.1 jit=off"
    )
    call("pg_ctl", "-w", "-l", data / "log", "-o", " ".join(f"-c {setting}" for setting in settings.split()), "start")
    try:
        yield f"postgresql://postgres@127.0.0.1:{POSTGRES_PORT}/postgres"
    finally:
        call("pg_ctl", "-w", "-m", "fast", "stop")
