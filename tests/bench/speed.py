"""Times lakewire beside its peers, in one run, on the same rows and queries, and checks the answers."""

import argparse
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import numpy.typing as npt

import corpus as corpora
from corpus import Corpus, Floats
from embedded import Blas, Faiss, LanceDb
from engine import Engine, K
from servers import Lakewire, Postgres, postgres_server

WORKLOADS = ("load", "exact", "batch")
PEERS: dict[str, type[Engine]] = {peer.name: peer for peer in (Postgres, LanceDb, Faiss, Blas)}
# Each filter's column and the share of rows that it keeps. `shelf` is scattered over every file; `id` follows load
# order, so statistics can prune by it.
FILTERS: dict[str, tuple[str | None, float]] = {
    "exact": (None, 1),
    "exact, 10% filter": ("shelf", 0.1),
    "exact, 1% filter": ("shelf", 0.01),
    "exact, 1% id range": ("id", 0.01),
}
TIMED_QUERIES = 40
BATCHES, BATCH_SIZE = 3, 1000
CHECKED_QUERIES = 200

Query = tuple[Floats, range]
Results = dict[str, dict[str, float]]
"""Milliseconds, by row of the report and then by engine."""
Answer = TypeVar("Answer")


def milliseconds(action: Callable[[], Answer]) -> tuple[float, Answer]:
    start = time.perf_counter()
    answer = action()
    return (time.perf_counter() - start) * 1e3, answer


class Bench:
    def __init__(self, corpus: Corpus, seed: int, workloads: list[str]) -> None:
        self.corpus, self.workloads = corpus, workloads
        random = np.random.default_rng(seed)
        self.queries = corpus.queries[random.permutation(len(corpus.queries))[: BATCHES * BATCH_SIZE]]
        self.filter_starts = random.random(len(self.queries))
        self.results: Results = defaultdict(dict)
        self.faults: list[tuple[str, str]] = []

    def record(self, row: str, engine: Engine, time_ms: float, right: bool = True, note: str = "") -> None:
        print(f"  {engine.name:9} {row:26} {time_ms:10.3f} ms {note}", file=sys.stderr)
        if right:
            self.results[row][engine.name] = time_ms
        else:
            self.faults.append((engine.name, f"{row}: not counted, the answers fall short ({note})"))

    @cached_property
    def distances(self) -> npt.NDArray[np.float64]:
        """From each checked query to every row, in 64-bit floats."""
        vectors, queries = self.corpus.vectors.astype(np.float64), self.queries[:CHECKED_QUERIES].astype(np.float64)
        dots, norms, query_norms = queries @ vectors.T, (vectors**2).sum(1), (queries**2).sum(1)[:, None]
        if self.corpus.metric == "cosine":
            return np.asarray(1 - dots / np.sqrt(norms * query_norms))
        return np.asarray(np.sqrt(np.maximum(norms + query_norms - 2 * dots, 0)))

    def filtered(self, column: str | None = None, share: float = 1) -> list[Query]:
        """The query vectors, each with its own range of the column's values."""
        size = 1000 if column == "shelf" else len(self.corpus.rows)
        width = int(size * share)
        starts = (self.filter_starts * (size - width)).astype(int).tolist()
        return [(vector, range(start, start + width)) for vector, start in zip(self.queries, starts, strict=True)]

    def recall(self, answers: list[list[int]], column: str | None = None, share: float = 1) -> float:
        """The share of the true nearest rows found; a tie at the K-th distance counts as found."""
        values, found = self.corpus.rows[column or "id"].to_numpy(), []
        for distances, ids, (_, wanted) in zip(self.distances, answers, self.filtered(column, share), strict=False):
            allowed = (values >= wanted.start) & (values < wanted.stop)
            limit = np.partition(distances[allowed], K - 1)[K - 1] * (1 + 1e-6) + 1e-7
            found.append(sum(i >= 0 and allowed[i] and distances[i] <= limit for i in set(ids[:K])) / K)
        return float(np.mean(found))

    def load(self, engine: Engine) -> None:
        timed, done = "load" in self.workloads, engine.folder / "load.done"
        if not timed and engine.keeps_rows and done.exists():
            return
        done.unlink(missing_ok=True)
        if load := engine.load():
            time_ms, _ = milliseconds(load)
            done.touch()
            if timed:
                self.record("load", engine, time_ms)

    def exact(self, engine: Engine) -> None:
        if not engine.is_library and (search := engine.exact(None)):
            # Shows work that the load left for later.
            self.record("exact, first query", engine, milliseconds(partial(search, *self.filtered()[-1]))[0])
        for row, (column, share) in FILTERS.items():
            if search := engine.exact(column):
                queries = self.filtered(column, share)
                # Other queries warm it up, so that no timed answer is a repeat.
                for query in queries[TIMED_QUERIES : 2 * TIMED_QUERIES]:
                    search(*query)
                runs = [milliseconds(partial(search, *query)) for query in queries[:TIMED_QUERIES]]
                self.judge(row, engine, [time_ms for time_ms, _ in runs], [ids for _, ids in runs], column, share)

    def batch(self, engine: Engine) -> None:
        batches = (engine.batch(corpora.to_table([""] * BATCH_SIZE, part)) for part in np.split(self.queries, BATCHES))
        if runs := [milliseconds(batch) for batch in batches if batch]:
            self.judge(f"batch of {BATCH_SIZE}", engine, [time_ms for time_ms, _ in runs], runs[0][1])

    def judge(
        self,
        row: str,
        engine: Engine,
        times: list[float],
        answers: list[list[int]],
        column: str | None = None,
        share: float = 1,
    ) -> None:
        recall = self.recall(answers, column, share)
        right = recall == 1 and all(len(ids) == K for ids in answers)
        self.record(row, engine, statistics.median(times), right, f"recall {recall:.3f}")

    def run(self, engine: Engine) -> None:
        self.load(engine)
        if "exact" in self.workloads:
            self.exact(engine)
        if "batch" in self.workloads:
            self.batch(engine)


@contextmanager
def peer(name: str, corpus: Corpus) -> Iterator[Engine]:
    if name == Postgres.name:
        with postgres_server() as dsn:
            yield Postgres(corpus, dsn)
    else:
        yield PEERS[name](corpus)


def report(results: Results, names: list[str]) -> None:
    print("| ms | " + " | ".join(names) + " | lead over best database | lead over best of all |")
    print("|---" * (len(names) + 3) + "|")
    for row, times in results.items():
        peers = {name: value for name, value in times.items() if name in PEERS}
        databases = {name: value for name, value in peers.items() if not PEERS[name].is_library}
        leads = [
            f"{min(group.values()) / times[Lakewire.name]:.2f}x" if group and Lakewire.name in times else ""
            for group in (databases, peers)
        ]
        cells = [format(times[name], ".3g" if times[name] < 999 else ",.0f") if name in times else "" for name in names]
        print(f"| {row} | " + " | ".join(cells + leads) + " |")


def names_among(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name for name in text.split(",") if name]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not among {', '.join(known)}")
        return names

    return parse


def main() -> int:
    workloads, peers = ",".join(WORKLOADS), ",".join(PEERS)
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("dsn", nargs="?", help="a running lakewire; leave out to time the peers alone")
    parser.add_argument("--corpus", choices=corpora.METRICS, default="dictionary")
    parser.add_argument("--only", type=names_among([*WORKLOADS]), default=workloads, help=f"some of {workloads}")
    parser.add_argument("--peers", type=names_among([*PEERS]), default=peers, help=f"some of {peers}; empty for none")
    parser.add_argument("--table-type", choices=("cow", "mor"), default="cow")
    parser.add_argument("--seed", type=int, default=time.time_ns() % 10**6, help="picks the queries")
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    options = parser.parse_args()

    corpus = corpora.load(options.corpus)
    bench = Bench(corpus, options.seed, options.only)
    if options.dsn:
        bench.run(Lakewire(corpus, options.dsn, options.table_type))
    for name in options.peers:
        with peer(name, corpus) as engine:
            bench.run(engine)

    rows, dimension = corpus.vectors.shape
    print(f"{corpus.name}: {rows:,} x {dimension}, {corpus.metric}, seed {options.seed}\n")
    report(bench.results, ([Lakewire.name] if options.dsn else []) + options.peers)
    if options.json:
        options.json.write_text(json.dumps(bench.results, indent=1))
    for name, fault in bench.faults:
        print(f"\n{name}, {fault}")
    return int(any(name == Lakewire.name for name, _ in bench.faults))


if __name__ == "__main__":
    sys.exit(main())
