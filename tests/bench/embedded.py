"""The peers that run inside this process, and so pay for no socket.

Each imports its package only when it is used, so that its thread pools do not disturb the others.
"""

import numpy as np
import pyarrow as pa

from corpus import Corpus, Floats, matrix
from engine import Batch, Engine, K, Load, Search, where


class LanceDb(Engine):
    """An embedded database, with B-trees on the filtered columns."""

    name = "lancedb"

    def __init__(self, corpus: Corpus) -> None:
        import lancedb

        super().__init__(corpus)
        self.db = lancedb.connect(self.folder)

    def load(self) -> Load:
        self.db.drop_table("rows", ignore_missing=True)
        return lambda: self.db.create_table("rows", self.corpus.rows)

    def exact(self, column: str | None) -> Search:
        from lancedb.index import BTree

        table = self.db.open_table("rows")
        if column and not any(index.columns == [column] for index in table.list_indices()):
            table.create_index(column, config=BTree())

        def search(vector: Floats, values: range) -> list[int]:
            request = table.search(vector, "embedding").distance_type(self.corpus.metric).bypass_vector_index()
            request = request.where(where(column, values)) if column else request
            ids: list[int] = request.select(["id", "body", "_distance"]).limit(K).to_arrow()["id"].to_pylist()
            return ids

        return search


class Faiss(Engine):
    """A flat index in memory: the speed of the bare algorithm, with no table."""

    name = "faiss"
    is_library = True

    def __init__(self, corpus: Corpus) -> None:
        import faiss

        super().__init__(corpus)
        # The cosine corpus has unit vectors.
        metric = {"cosine": faiss.METRIC_INNER_PRODUCT, "l2": faiss.METRIC_L2}[corpus.metric]
        self.index = faiss.IndexFlat(corpus.vectors.shape[1], metric)
        self.index.add(corpus.vectors)

    def exact(self, column: str | None) -> Search:
        import faiss

        shelves, parameters = self.corpus.rows["shelf"].to_numpy(), faiss.SearchParameters()

        def search(vector: Floats, values: range) -> list[int]:
            # The parameters do not keep the selector alive, so these names must.
            selector = None
            if column == "id":
                selector = faiss.IDSelectorRange(values.start, values.stop)
            elif column:
                bitmap = np.packbits((shelves >= values.start) & (shelves < values.stop), bitorder="little")
                selector = faiss.IDSelectorBitmap(bitmap)
            parameters.sel = selector
            ids: list[int] = self.index.search(vector[None], K, params=parameters)[1][0].tolist()
            return ids

        return search

    def batch(self, queries: pa.Table) -> Batch:
        vectors = matrix(queries)
        return lambda: self.index.search(vectors, K)[1].tolist()


class Blas(Engine):
    """A 32-bit matrix product on every core: the hardware's limit for a scan of the raw vectors."""

    name = "blas"
    is_library = True

    def __init__(self, corpus: Corpus) -> None:
        super().__init__(corpus)
        self.half_norms = np.einsum("ij,ij->i", corpus.vectors, corpus.vectors) / 2

    def top(self, queries: Floats) -> list[list[int]]:
        scores = queries @ self.corpus.vectors.T
        if self.corpus.metric == "l2":
            scores -= self.half_norms
        # The K-th best of a sample bounds the K-th best of all, which spares a full selection.
        floors = np.partition(scores[:, ::64], -K)[:, -K]
        kept = (np.flatnonzero(row >= floor) for row, floor in zip(scores, floors, strict=True))
        return [ids[np.argsort(-row[ids])[:K]].tolist() for row, ids in zip(scores, kept, strict=True)]

    def exact(self, column: str | None) -> Search | None:
        return None if column else lambda vector, _: self.top(vector[None])[0]

    def batch(self, queries: pa.Table) -> Batch:
        vectors = matrix(queries)
        parts = [vectors[start : start + 250] for start in range(0, len(vectors), 250)]
        return lambda: [hits for part in parts for hits in self.top(part)]
