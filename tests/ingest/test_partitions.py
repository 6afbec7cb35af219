"""A corpus in partitions gives the rows of an unsplit one, however the work is shared out."""

import json
import os
import random
import shutil
import sys

import pytest
import tiny
from partitioned import BYTES, SENTENCES, jsonl, write_corpus
from polars.testing import assert_frame_equal
from support import assert_same_rows, contents

import tailwh
from tailwh import TailwhError
from tailwh.ingest import crew, filling, shift
from tailwh.ingest.corpus import records
from tailwh.ingest.score.scorer import Scorer
from tailwh.ingest.text import windows
from tailwh.ingest.text.sequences import Sequencer
from tailwh.ingest.write import committer
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.ranges import PARTITION_ROWS

slow = pytest.mark.slow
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
EXACT = ["run", "doc", "pos", "context", "token_id", "token", "word_pos", "byte_start"]


def runs(wh):
    return Inventory(wh._service.store).runs


def commits(wh):
    return next(iter(runs(wh).values())).ledger.live


def status(wh):
    return wh.sql("SELECT DISTINCT status, tokens, max_tokens FROM runs").rows()


def assert_like_unsplit(wh, unsplit, limit=None):
    """Partitions batch other windows together, which changes only the rounding."""
    (name,) = runs(wh)
    columns = [*EXACT, "gold_logprob", "entropy", "sample_id"]
    ours, theirs = (contents(w, "tokens", f"run = '{name}'") for w in (wh, unsplit))
    assert len(theirs) > 1000
    assert_frame_equal(ours[columns], theirs[columns][:limit], abs_tol=1e-4)
    assert status(wh) == [("complete", len(ours), limit)]
    assert contents(wh, "documents")["tokens"].sum() == len(ours)
    if limit is None:
        assert_frame_equal(*(contents(w, "documents", f"run = '{name}'") for w in (wh, unsplit)))


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(records, "PARTITION_BYTES", BYTES)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("partitions") / "texts.jsonl"
    path.write_text(jsonl(TEXTS))
    return str(path)


def ingested(where, partition_bytes, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "PARTITION_BYTES", partition_bytes)
        warehouse = tailwh.connect(where)
        warehouse.ingest(*arguments, **options)
    return warehouse


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory, small, other, path):
    return ingested(tmp_path_factory.mktemp("unsplit"), 2**23, small, path, oracle=other)


@pytest.fixture(scope="module")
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
    monkeypatch.setattr(windows, "_PARTITION_UNIT_BITS", 8)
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
    for limit, shards in [(edge - 900, 1), (edge, 2), (edge + 1, 1), (edge + 2500, 3)]:
        for shard in reversed(range(shards)):
            wh.ingest(small, path, max_tokens=limit, shard=(shard, shards), keep="none")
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
def test_ctrl_c_keeps_every_scored_block(wh, small, path, unsplit, monkeypatch):
    monkeypatch.setattr(windows, "_PARTITION_UNIT_BITS", 8)
    score, scored, allowed = Scorer.score, [], 0

    def interrupted(self, task):
        if len(scored) >= allowed:
            raise KeyboardInterrupt
        scored.append(sum(len(window.scored) for window in task.windows))
        return score(self, task)

    monkeypatch.setattr(Scorer, "score", interrupted)
    for allowed in (4, 21, 24):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            wh.ingest(small, path, keep="none")
        assert status(wh) == [("partial", sum(scored), None)]
    allowed = 1000
    wh.ingest(small, path)
    assert status(wh)[0][1] == sum(scored)
    assert_like_unsplit(wh, unsplit)


@slow
def test_whatever_a_kill_loses_is_made_again_bit_for_bit(wh, folder, small, path, monkeypatch):
    monkeypatch.setattr(windows, "_PARTITION_UNIT_BITS", 8)
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    wh.ingest(small, path, max_tokens=5000)
    before = [contents(wh, view) for view in ("tokens", "documents")]
    files = sorted(folder.rglob("*.commit.json"))
    for lost in random.Random(0).sample(files, len(files) // 3):
        lost.unlink()
    assert status(wh)[0][0] == "partial"
    wh.ingest(small, path, max_tokens=5000)
    for view, rows in zip(("tokens", "documents"), before, strict=True):
        assert_frame_equal(contents(wh, view), rows, check_exact=True)
    assert {output.ledger.rows for output in Inventory(wh._service.store).outputs} == {5000}


@slow
def test_upkeep(wh, cli, folder, small, path, unsplit, monkeypatch):
    monkeypatch.setattr(windows, "_PARTITION_UNIT_BITS", 9)
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    (name,) = wh.ingest(small, path, keep="none")
    before = len(commits(wh))
    assert not cli("compact").status
    assert before > len(commits(wh)) == runs(wh)[name].manifest["partitions"]
    (folder / commits(wh)[-2].key("tokens")).write_bytes(b"cut")
    assert cli("verify").status
    assert status(wh)[0][0] == "partial"
    wh.ingest(small, path)
    assert not cli("verify").status
    assert_like_unsplit(wh, unsplit)
    assert not cli("rm", name).status
    assert not list(folder.rglob("*.parquet"))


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


@slow
def test_workers_fill_their_own_partitions_and_outlive_a_death(
    wh, folder, small, other, path, split, tokenised, monkeypatch, capfd
):
    wh.ingest(small, path, oracle=other, max_tokens=500)
    ask, killed = crew.Crew._ask, []

    def kill_one_at_its_second_share(self, worker, message):
        if getattr(message, "func", None) is shift.give and not killed:
            killed.append(worker._child.kill())
        ask(self, worker, message)

    monkeypatch.setattr(crew.Crew, "_ask", kill_one_at_its_second_share)
    monkeypatch.setattr(filling, "_COUNTED_HERE", 0)
    monkeypatch.setattr(Writer, "add", lambda *_, **__: pytest.fail("the driver wrote rows"))
    tokenised.clear()
    wh.ingest(small, path, oracle=other, workers=2, max_tokens=10**6)
    assert capfd.readouterr().err.count("A worker died") == 1
    assert not tokenised
    assert not list(folder.rglob("*.tmp"))
    assert_same_rows(wh, split)


@slow
def test_ctrl_c_makes_workers_commit(wh, small, tmp_path, monkeypatch):
    (path := tmp_path / "long.jsonl").write_text(jsonl([tiny.PROSE] * 40))
    monkeypatch.setattr(records, "PARTITION_BYTES", os.path.getsize(path) // 2)
    fill, reported = crew.Crew.fill, []

    def interrupt(rows):
        if rows:
            reported.append(rows)
            raise KeyboardInterrupt

    monkeypatch.setattr(crew.Crew, "fill", lambda self, *work: fill(self, *work[:2], interrupt))
    with pytest.raises(KeyboardInterrupt):
        wh.ingest(small, path, workers=1, keep="none")
    assert status(wh)[0][1] >= reported[0]


@slow
def test_a_worker_that_sees_only_a_copy_is_served_by_the_driver(
    wh, folder, small, other, path, split, tmp_path, monkeypatch, capfd
):
    brief, copy = filling.Brief, tmp_path / "copy"

    def elsewhere(**fields):
        shutil.copytree(folder, copy)
        return brief(**fields | {"warehouse": str(copy)})

    monkeypatch.setattr(filling, "Brief", elsewhere)
    wh.ingest(small, path, oracle=other, workers=1)
    assert "does not see the warehouse" in capfd.readouterr().err
    assert not list(copy.rglob("*.parquet"))
    assert_same_rows(wh, split)
