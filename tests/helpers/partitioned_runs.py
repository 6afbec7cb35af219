"""Make runs at a chosen partition size, and compare them with an unsplit one."""

import pytest
from polars.testing import assert_frame_equal
from support import contents

import tailwh
from tailwh.ingest.corpus import records
from tailwh.warehouse.storage.outputs import Inventory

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


def ingested(where, partition_bytes, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "PARTITION_BYTES", partition_bytes)
        warehouse = tailwh.connect(where)
        warehouse.ingest(*arguments, **options)
    return warehouse
