"""What a timed system offers.

Each method does its untimed preparation and returns the work to time, or None if the system has no such feature.
Databases also fetch `body` for each hit of a single search, as an application would; libraries hold no rows and
return ids alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import pyarrow as pa

from corpus import CACHE, Corpus, Floats

K = 10

Load = Callable[[], object]
Search = Callable[[Floats, range], list[int]]
"""From a query vector, and the range of values that its filter keeps, to the ids of the K nearest rows."""
Batch = Callable[[], list[list[int]]]


class Engine(ABC):
    name: ClassVar[str]
    is_library: ClassVar[bool] = False
    keeps_rows: ClassVar[bool] = True
    """Whether a later run may reuse the rows that this one loaded."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.folder = CACHE / "peers" / self.name / corpus.name
        self.folder.mkdir(parents=True, exist_ok=True)

    def load(self) -> Load | None:
        return None

    @abstractmethod
    def exact(self, column: str | None) -> Search | None:
        """A search that is filtered on `column`, if there is one."""

    def batch(self, queries: pa.Table) -> Batch | None:
        return None


def where(column: str | None, values: range) -> str:
    return f"{column} >= {values.start} AND {column} < {values.stop}" if column else ""
