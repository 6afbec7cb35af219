"""Corpora on the Hub and on S3, with local stand-ins for both."""

import io
import sys
from types import SimpleNamespace

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import NoCredentialsError
from huggingface_hub import constants
from huggingface_hub.errors import OfflineModeIsEnabled
from s3fs.utils import FileExpired
from support import run

from tailwh import TailwhError
from tailwh.ingest.corpus import hub, hub_cache, locate
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus

TEXTS = [f"Document {number}" for number in range(2000)]


def opened(spec):
    return open_corpus(spec, ReadOptions(), print)


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    pq.write_table(pa.table({"text": TEXTS}), folder / "train.parquet", row_group_size=300)
    return folder


@pytest.fixture
def site(data, tmp_path, monkeypatch):
    """The Hub, which has one data set and can be switched off."""
    state, load = SimpleNamespace(online=True), datasets.load_dataset

    def info(self, path, revision, timeout):
        if not state.online:
            raise OfflineModeIsEnabled
        return SimpleNamespace(sha="commit")

    def load_locally(path, *arguments, revision, **options):
        assert state.online
        return load(str(data), *arguments, **options)

    monkeypatch.setattr("huggingface_hub.HfApi.dataset_info", info)
    monkeypatch.setattr(datasets, "load_dataset", load_locally)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub_cache, "_FIRST_CHUNK", 1000)
    return state


def test_a_corpus_that_was_read_is_the_same_corpus_offline(site):
    online = opened("hf:org/set")
    assert [document.text for document in online] == TEXTS
    site.online = False
    offline = opened("hf:org/set")
    assert ([document.text for document in offline], offline.id) == (TEXTS, online.id)
    for unread in ("hf:org/other", "hf:org/set@v2"):
        with pytest.raises(TailwhError, match="not read before"):
            opened(unread)


def test_offline_a_corpus_that_was_read_in_part_never_seems_to_end(site):
    opened("hf:org/set")
    site.online, found = False, []
    with pytest.raises(TailwhError, match="only the first 256 rows"):
        found.extend(document.text for document in opened("hf:org/set"))
    assert found == TEXTS[:256]


def test_a_damaged_chunk_is_fetched_again(site, tmp_path):
    list(opened("hf:org/set"))
    (chunk,) = tmp_path.glob("cache/**/256-*.arrows")
    chunk.write_bytes(chunk.read_bytes()[:300])
    assert [document.text for document in opened("hf:org/set")] == TEXTS


def test_the_built_in_corpora_are_pinned():
    assert {len(address.revision) for address in hub.BUILT_IN.values()} == {40}


@pytest.mark.slow
def test_a_streamed_parquet_corpus_is_left_early_in_silence(data):
    script = (
        "import sys; from tailwh.ingest.corpus.sources import ReadOptions, open_corpus\n"
        "documents = iter(open_corpus(sys.argv[1], ReadOptions(), print))\n"
        "print(next(documents).text)"
    )
    done = run(sys.executable, "-c", script, f"hf:{data}")
    assert (done.stdout, done.stderr) == ("Document 0\n", "")


class Bucket:
    """As much of s3fs as a corpus uses."""

    tag, failure = '"old"', None

    def find(self, path, detail):
        return {path: {"size": 14, "ETag": self.tag}}

    def open(self, *_, **__):
        bucket = self

        class Object(io.BytesIO):
            details = {"ETag": bucket.tag}  # noqa: RUF012

            def read(self, size=-1):
                if bucket.failure:
                    raise bucket.failure
                return super().read(size)

        return Object(b'{"text": "a"}\n')


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tag": '"new"'}, "changed while it was being read"),
        ({"failure": FileExpired("a.jsonl", "old")}, "changed while it was being read"),
        ({"failure": NoCredentialsError()}, "credentials"),
    ],
)
def test_an_object_that_is_replaced_or_lost_after_listing_is_refused(change, message, monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr(locate, "s3_filesystem", lambda: bucket)
    corpus = opened("s3://bucket/a.jsonl")
    assert [document.text for document in corpus] == ["a"]
    vars(bucket).update(change)
    with pytest.raises(TailwhError, match=message):
        list(corpus)
