"""Corpora in each format that are several partitions long, at BYTES for a partition."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import tiny

BYTES = 3000
SENTENCES = tiny.sentences(90)
# The first partition has no row, nor has one in the middle. One document spans several units.
EMPTY = [""] * 220
TEXTS = [
    *EMPTY,
    *SENTENCES[:40],
    tiny.PROSE[:5000],
    *EMPTY * 2,
    "<|endoftext|>",
    *SENTENCES[40:],
    "",
]


def jsonl(texts, first=0):
    return "".join(json.dumps({"text": t, "n": n}) + "\n" for n, t in enumerate(texts, first))


def write_corpus(kind, folder):
    texts, path = [*SENTENCES[:45], "", "é  ", *SENTENCES[45:]], folder / f"c.{kind}"
    if kind == "parquet":
        pq.write_table(pa.table({"text": texts}), path, row_group_size=7)
    elif kind == "txt":
        path.write_text("\ufeff" + "\r\n \n\u00a0\n".join(texts) + "\rlast", newline="")
    elif kind == "json":
        path.write_text("\n".join(json.dumps({"text": t, "m": [{}]}, indent=1) for t in texts))
    elif kind == "jsonl":
        path.write_text(jsonl(texts).replace('5}\n{"', '5} {"').replace("7}\n", "7}\r\n\n  "))
    else:
        path.mkdir()
        for n in range(0, len(texts), 10):
            (path / f"{n:03}.jsonl.gz").write_bytes(
                gzip.compress(jsonl(texts[n : n + 10]).encode())
            )
    return str(path), {"lines": True} if kind == "txt" else {}
