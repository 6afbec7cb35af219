"""One corpus of many partitions, and its reference runs, which tests only read."""

import json

import pytest
from partitioned import BYTES, TEXTS, jsonl
from partitioned_runs import ingested

from tailwh.ingest.corpus import records
from tailwh.ingest.text.sequences import Sequencer


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(records, "PARTITION_BYTES", BYTES)


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("partitions") / "texts.jsonl"
    path.write_text(jsonl(TEXTS))
    return str(path)


@pytest.fixture(scope="session")
def unsplit(tmp_path_factory, small, other, path):
    return ingested(tmp_path_factory.mktemp("unsplit"), 2**23, small, path, oracle=other)


@pytest.fixture(scope="session")
def split(tmp_path_factory, small, other, path):
    return ingested(tmp_path_factory.mktemp("split"), BYTES, small, path, oracle=other)


@pytest.fixture
def tokenised(monkeypatch):
    """The documents that this process has tokenised."""
    seen, sequences = [], Sequencer.sequences

    def spy(self, documents):
        seen.extend(json.loads(document.meta)["n"] for document in documents)
        return sequences(self, documents)

    monkeypatch.setattr(Sequencer, "sequences", spy)
    return seen
