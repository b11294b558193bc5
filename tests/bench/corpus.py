"""Builds the benchmark corpora from Debian data packages, once per machine.

dictionary: Webster's (GCIDE) and WordNet definitions with all-MiniLM-L6-v2 embeddings, cosine.
            Its queries are WordNet's usage examples, which are not in the corpus.
fashion:    Fashion-MNIST, 60,000 x 784, l2, as in ann-benchmarks.
"""

import gzip
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

CACHE = Path(os.environ["LAKEWIRE_BENCH_CACHE"])
MODEL = "Xenova/all-MiniLM-L6-v2"
QUERY_POOL = 10_000
METRICS = {"dictionary": "cosine", "fashion": "l2"}

Floats = npt.NDArray[np.float32]


@dataclass
class Corpus:
    name: str
    metric: str
    rows: pa.Table  # id, shelf (uniform in 0..999), body, embedding
    vectors: Floats
    queries: Floats


def load(name: str) -> Corpus:
    folder = CACHE / "corpora" / name
    if not (folder / "queries.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows, queries = {"dictionary": build_dictionary, "fashion": build_fashion}[name]()
        pq.write_table(rows, folder / "rows.parquet", compression="none", use_dictionary=False)
        pq.write_table(queries, folder / "queries.parquet")
    rows, queries = pq.read_table(folder / "rows.parquet"), pq.read_table(folder / "queries.parquet")
    return Corpus(name, METRICS[name], rows, matrix(rows), matrix(queries))


def matrix(table: pa.Table) -> Floats:
    column = table["embedding"].combine_chunks()
    return np.array(column.flatten().to_numpy().reshape(len(column), -1))


def to_table(texts: list[str], vectors: Floats) -> pa.Table:
    shelves = np.random.default_rng(0).integers(0, 1000, len(texts), dtype=np.int32)
    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"id": np.arange(len(texts)), "shelf": shelves, "body": texts, "embedding": embedding})


def debian_files(package: str, *paths: str) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "download", package], cwd=folder, check=True, capture_output=True)
        subprocess.run(["dpkg", "-x", next(Path(folder).glob("*.deb")), folder], check=True)
        return [(Path(folder) / path).read_bytes() for path in paths]


def plain(text: str) -> str:
    """Letters, digits and commas only, so that every engine's tokenizer finds the same words."""
    return " ".join(re.sub(r"[^A-Za-z0-9,]+", " ", text).replace(",", ", ").split()).replace(" ,", ",")


def build_dictionary() -> tuple[pa.Table, pa.Table]:
    (gcide,) = debian_files("dict-gcide", "usr/share/dictd/gcide.dict.dz")
    passages = [
        plain(re.sub(r"\\[^\\]*\\|\[[^\]]*\]", " ", paragraph))
        for paragraph in gzip.decompress(gcide).decode("latin-1").split("\n\n")
    ]
    examples: list[str] = []
    parts = [f"usr/share/wordnet/data.{part}" for part in ("noun", "verb", "adj", "adv")]
    for line in b"".join(debian_files("wordnet-base", *parts)).decode("latin-1").splitlines():
        if " | " in line and not line.startswith(" "):
            head, gloss = line.split(" | ", 1)
            passages.append(plain(head.split()[4] + ", " + gloss.split('"')[0]))
            examples += map(plain, re.findall(r'"([^"]+)"', gloss))
    passages = [text for text in dict.fromkeys(passages) if len(text.split()) >= 4]
    examples = [text for text in dict.fromkeys(examples) if len(text.split()) >= 4]
    picked = [examples[i] for i in np.random.default_rng(0).permutation(len(examples))[:QUERY_POOL]]
    return to_table(passages, embed(passages)), to_table(picked, embed(picked))


def embed(texts: list[str]) -> Floats:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
    by_length: dict[int, list[tuple[int, list[int]]]] = {}
    for row, text in enumerate(texts):
        tokens = [token for token in tokenizer.encode(text).ids if token]
        tokens = tokens[:-1][:31] + tokens[-1:]
        by_length.setdefault(len(tokens), []).append((row, tokens))
    vectors = np.empty((len(texts), 384), np.float32)
    for group in by_length.values():
        for start in range(0, len(group), 32):
            rows, ids = map(np.array, zip(*group[start : start + 32], strict=True))
            feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[rows] = model.run(None, feed)[0].mean(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def build_fashion() -> tuple[pa.Table, pa.Table]:
    paths = [f"usr/share/datasets/fashion-mnist/{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    train, test = (
        np.frombuffer(gzip.decompress(raw), np.uint8, offset=16).reshape(-1, 784).astype(np.float32)
        for raw in debian_files("dataset-fashion-mnist", *paths)
    )
    rows, queries = (to_table([f"image {i}" for i in range(len(part))], part) for part in (train, test))
    return rows, queries


if __name__ == "__main__":
    for corpus in map(load, METRICS):
        print(corpus.name, corpus.vectors.shape, "queries", corpus.queries.shape)
