"""A corpus in partitions gives the rows of an unsplit one, however the work is shared out."""

import os
import sys

import pytest
import tiny
from partitioned import EMPTY, SENTENCES, TEXTS, jsonl, write_corpus
from partitioned_runs import EXACT, assert_like_unsplit, commits, ingested, runs, status
from polars.testing import assert_frame_equal
from support import assert_same_rows, contents

from tailwh import TailwhError
from tailwh.ingest import shards
from tailwh.ingest.corpus import records
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.ranges import PARTITION_ROWS

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("kind", ["txt", "parquet", "files"])
def test_shards_of_any_format(kind, wh, small, tmp_path):
    path, options = write_corpus(kind, tmp_path)
    for shard in (1, 0):
        wh.ingest(small, path, shard=(shard, 2), keep="none", **options)
    assert commits(wh)[-1].start >= 3 * PARTITION_ROWS
    assert_like_unsplit(wh, ingested(tmp_path / "w", 2**23, small, path, keep="none", **options))


@slow
def test_rows_and_documents_are_those_of_an_unsplit_run(split, unsplit):
    assert commits(split)[0].rows == 0
    assert sum(commit.rows == 0 for commit in commits(split)) > 1
    assert {run.manifest["id"] for run in runs(split).values()} == {
        run.manifest["id"] for run in runs(unsplit).values()
    }
    for view, columns in [
        ("tokens", ", ".join([*EXACT, "gold_logprob", "sample_id"])),
        ("pairs", "doc, pos, kl"),
        ("documents", "*"),
        ("words", "run, doc, word_pos, word, corrected_surprisal"),
        ("spectra", "run, doc, pos"),
        ("runs", "run, status, tokens, documents"),
    ]:
        ours, theirs = (
            w.sql(f"SELECT {columns} FROM {view} ORDER BY ALL") for w in (split, unsplit)
        )
        assert_frame_equal(ours, theirs, abs_tol=1e-3)


@slow
def test_a_shard_tokenises_only_its_own_partitions(wh, small, other, path, split, tokenised):
    wh.ingest(small, path, oracle=other, shard=(0, 3))
    tokenised.clear()
    wh.ingest(small, path, oracle=other, shard=(2, 3))
    assert min(tokenised) > len(TEXTS) / 2
    assert status(wh)[0][0] == "partial"
    wh.ingest(small, path, oracle=other)
    assert_same_rows(wh, split)


@slow
def test_more_shards_than_partitions_share_them(wh, small, path, unsplit, monkeypatch):
    monkeypatch.setattr(records, "PARTITION_BYTES", os.path.getsize(path) * 2 // 5)
    monkeypatch.setattr(shards, "_PARTITION_UNIT_BITS", 8)
    stored = [0]
    for shard in (4, 2, 0, 3, 1):
        wh.ingest(small, path, shard=(shard, 5), keep="none")
        stored.append(status(wh)[0][1])
    assert next(iter(runs(wh).values())).manifest["partitions"] == 3
    assert len(set(stored)) > 4
    assert_like_unsplit(wh, unsplit)


@slow
def test_a_limit_counts_rows_and_can_be_raised(wh, small, path, split, unsplit):
    edge = sum(commit.rows for commit in commits(split)[:5])  # the last row of a partition
    for limit, count in [(edge - 900, 1), (edge, 2), (edge + 1, 1), (edge + 2500, 3)]:
        for shard in reversed(range(count)):
            wh.ingest(small, path, max_tokens=limit, shard=(shard, count), keep="none")
        assert_like_unsplit(wh, unsplit, limit)
    wh.ingest(small, path, max_tokens=10)
    assert_like_unsplit(wh, unsplit, limit)
    wh.ingest(small, path)
    assert_like_unsplit(wh, unsplit)


@slow
def test_a_lower_limit_does_not_hide_a_gap(wh, small, path):
    wh.ingest(small, path, shard=(1, 2), max_tokens=7000, keep="none")
    wh.ingest(small, path, max_tokens=100)
    assert [(state, limit) for state, _, limit in status(wh)] == [("partial", 7000)]


@slow
def test_a_broken_record_is_named_and_a_limit_may_stop_before_it(wh, small, tmp_path):
    (path := tmp_path / "broken.jsonl").write_text(jsonl(SENTENCES[:60]) + "{oops\n" + jsonl(TEXTS))
    rows = sum(len(tiny.encode(tiny.byte_tokenizer(), text)) for text in SENTENCES[:30])
    wh.ingest(small, path, max_tokens=rows, keep="none")
    assert status(wh) == [("complete", rows, rows)]
    for limit in (rows + 5000, None):
        with pytest.raises(TailwhError, match="line 61 is not valid JSON"):
            wh.ingest(small, path, max_tokens=limit)


@slow
def test_a_large_corpus_without_tokens_is_refused(wh, small, tmp_path):
    (path := tmp_path / "blank.jsonl").write_text(jsonl(EMPTY * 2))
    with pytest.raises(TailwhError, match="has no tokens to score"):
        wh.ingest(small, path)


@slow
def test_numbers_of_more_than_fifteen_digits(wh, small, path, unsplit, monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("tailwh.") and hasattr(module, "PARTITION_ROWS"):
            monkeypatch.setattr(module, "PARTITION_ROWS", 2**48)
    wh.ingest(small, path, keep="none")
    assert commits(wh)[1].start < 10**15 < commits(wh)[-1].start
    assert_like_unsplit(wh, unsplit)


@slow
def test_an_unsplit_run_keeps_its_numbering_and_passes_it_on(
    wh, folder, small, other, path, unsplit
):
    ingested(folder, 2**23, small, path, max_tokens=3000, context=64)
    (folder / next(iter(runs(wh).values())).key).unlink()  # the commits alone must tell
    wh.ingest(small, path, max_tokens=5000)
    wh.ingest(small, path, oracle=other)
    assert_same_rows(wh, unsplit)


@slow
def test_runs_numbered_apart_are_not_paired(wh, folder, small, other, path):
    ingested(folder, 2**23, small, path, max_tokens=3000, keep="none")
    wh.ingest(other, path, max_tokens=3000, context=64, keep="none")
    with pytest.raises(TailwhError, match="different partitions"):
        wh.pair("small-texts", "other-texts")
    with pytest.raises(TailwhError, match="different partitions"):
        wh.ingest(small, path, oracle=other)


@slow
def test_states_fill_in_and_replay(wh, small, other, path, split):
    def entropy(logprobs, gold):
        return {"h": -(logprobs.exp() * logprobs).sum(1)}

    edge = sum(commit.rows for commit in commits(split)[:5])
    for limit in (edge, None):
        run, oracle = wh.ingest([small, other], path, max_tokens=limit, keep="none")
        wh.ingest(small, path, max_tokens=limit, keep=["states", "spectrum"])
        for shard in (1, 0):
            wh.pair(run, oracle, shard=(shard, 2))
        wh.derive("own", run, entropy)
        outputs = Inventory(wh._service.store).outputs
        assert {(o.ledger.complete, o.ledger.rows) for o in outputs} == {(True, status(wh)[0][1])}
    assert {o.kind for o in outputs} >= {"states", "spectra", "pairs", "derived"}
    ours, theirs = (contents(w, "pairs")["doc", "pos", "kl"] for w in (wh, split))
    assert_frame_equal(ours, theirs, abs_tol=2e-3)
    worst = wh.sql("SELECT max(abs(h - entropy)) FROM own JOIN tokens USING (run, doc, pos)")
    assert worst.item() < 1e-3
