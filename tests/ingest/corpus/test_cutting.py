"""Cutting a corpus into partitions, and counting the records before each."""

import io
import json

import numpy as np
import pytest
from partitioned import BYTES, write_corpus

from tailwh.ingest.corpus import records, tallies
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.warehouse.errors import TailwhError


@pytest.mark.parametrize("is_json", [True, False])
def test_counting_bytes_agrees_with_counting_text(is_json, monkeypatch):
    monkeypatch.setattr(tallies, "_CHUNK_BYTES", 12)
    odd = ["\n", "\r", "\r\n", " \n", "\u2003\n", "é\n", "\ufeff\n", '{}{"a":1}\n', "{\n", "\x1c\n"]
    rng, chances = np.random.default_rng(0), [0.8] + [0.02] * len(odd)
    for _ in range(300):
        data = "".join(rng.choice(['{"a":1}\n', *odd], 8, p=chances)).encode()
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")
        ours = tallies.of_utf8(io.BytesIO(data), "", at_start=True, is_json=is_json)
        assert ours == tallies.of_text(text, "", is_json=is_json), data


@pytest.mark.parametrize("kind", ["jsonl", "json", "txt", "parquet", "files"])
def test_partitions_hold_the_corpus_and_know_their_first_document(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PARTITION_BYTES", BYTES)
    path, options = write_corpus(kind, tmp_path)
    corpus = open_corpus(path, ReadOptions(**options), print)
    whole, indices = list(corpus), range(len(corpus.partitions))
    assert len(indices) > 3
    for index in reversed(indices):  # so that counting, not reading, finds each
        first, part = corpus.partitions[index].first_doc, list(corpus.part(index))
        assert part == whole[first:]
        whole = whole[:first]
    assert whole == []


def test_a_list_inside_an_object_holds_the_records(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PARTITION_BYTES", 100)
    texts = [f"text {number}" for number in range(24)]
    for name, own in (("a", texts[:12]), ("b", texts[12:])):
        task = {"name": name, "examples": [{"input": text} for text in own], "inner": {"all": own}}
        (tmp_path / f"{name}.json").write_text(json.dumps(task))

    def opened(**options):
        return open_corpus(tmp_path, ReadOptions(**options), print)

    with pytest.raises(TailwhError, match="in 'examples', name that with --records-field"):
        list(opened(text_field="input"))
    corpus = opened(records_field="examples", text_field="input")
    assert [document.text for document in corpus] == texts
    assert [part.first_doc for part in corpus.partitions] == [0, 12]
    assert [document.text for document in opened(records_field="inner.all")] == texts
    with pytest.raises(TailwhError, match="'inner' holds a dict, not a list of records"):
        list(opened(records_field="inner"))
