"""Workers, on this machine and on a real Ray on loopback, store what one process would."""

import os
import shutil
import signal
import sys
import types
from functools import partial
from unittest import mock

import psutil
import pytest
import tiny
from bigram import Bigram, bigram, die, interrupt
from partitioned import jsonl
from polars.testing import assert_frame_equal
from support import ROOT, assert_same_rows

import tailwh
from tailwh import TailwhError
from tailwh.ingest.corpus import records
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.storage.store import LocalStore

pytestmark = pytest.mark.slow

PROMPTS = tiny.sentences(70, words=6)


@pytest.fixture
def two_nodes(monkeypatch):
    import ray
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers"), prepend=os.pathsep)
    node = {"num_cpus": 1, "object_store_memory": 2**27}
    # Ray's API server would ask cloud metadata addresses where it runs.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.add_node(**node)
    assert cluster.address.startswith("127.0.0.1:")
    assert not descendants("dashboard/dashboard.py")
    yield cluster.address
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def alone(tmp_path):
    return tailwh.connect(tmp_path / "alone")


@pytest.fixture
def partitions(monkeypatch):
    monkeypatch.setattr(records, "PARTITION_BYTES", 2000)


def descendants(title):
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            found += [child] * (title in " ".join(child.cmdline()))
        except psutil.Error:
            continue
    return found


def forbid_writing_here(monkeypatch):
    monkeypatch.setattr(Committer, "add", lambda *_: pytest.fail("the workers should write"))


def test_local_workers_need_no_ray_and_outlive_a_death(
    wh, alone, corpus, tmp_path, monkeypatch, capfd
):
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    alone.ingest(bigram(), corpus, oracle=bigram(1))
    wh.ingest(bigram(), corpus, oracle=bigram(1), shard=(1, 3))
    dying = bigram(mishap=partial(die, tmp_path / "died"), log=tmp_path / "loads")
    wh.ingest(dying, corpus, oracle=bigram(1), workers=1)
    assert capfd.readouterr().err.count("A worker died") == 1
    loads = (tmp_path / "loads").read_text().split()
    assert len(set(loads) - {str(os.getpid())}) == len(loads) == 2
    assert "ray" not in sys.modules
    assert not descendants("tailwh.ingest.workers")
    assert_same_rows(wh, alone)


def test_workers_fill_their_own_partitions_and_outlive_a_death(
    wh, alone, folder, corpus, partitions, tmp_path, monkeypatch, capfd
):
    alone.ingest(bigram(), corpus, oracle=bigram(1))
    wh.ingest(bigram(), corpus, oracle=bigram(1), max_tokens=500)
    forbid_writing_here(monkeypatch)
    dying = bigram(mishap=partial(die, tmp_path / "died"))
    wh.ingest(dying, corpus, oracle=bigram(1), workers=2, max_tokens=10**7)
    assert capfd.readouterr().err.count("A worker died") == 1
    assert not list(folder.rglob("*.tmp"))
    assert_same_rows(wh, alone)


def test_ctrl_c_makes_workers_commit(wh, tmp_path, monkeypatch):
    (path := tmp_path / "long.jsonl").write_text(jsonl([tiny.PROSE] * 8))
    monkeypatch.setattr(records, "PARTITION_BYTES", os.path.getsize(path) // 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
    with pytest.raises(KeyboardInterrupt):
        wh.ingest(bigram(mishap=partial(interrupt, os.getpid())), path, workers=1)
    ((status, tokens),) = wh.sql("SELECT status, tokens FROM runs").rows()
    assert status == "partial" and tokens > 0
    assert not descendants("tailwh.ingest.workers")


def test_a_worker_that_sees_only_a_copy_computes_for_this_process(
    wh, alone, folder, corpus, partitions, tmp_path, monkeypatch, capfd
):
    alone.ingest(bigram(), corpus, oracle=bigram(1))
    wh.ingest(bigram(), corpus, oracle=bigram(1), max_tokens=1)
    shutil.copytree(folder, copy := tmp_path / "copy")
    before = sorted(copy.rglob("*.parquet"))
    monkeypatch.setattr(LocalStore, "__reduce__", lambda _: (LocalStore, (str(copy),)))
    wh.ingest(bigram(), corpus, oracle=bigram(1), workers=1)
    assert "does not see the warehouse" in capfd.readouterr().err
    assert sorted(copy.rglob("*.parquet")) == before
    assert_same_rows(wh, alone)


@pytest.mark.long
def test_generate_and_pair_take_workers(wh, alone, cli, small, other, tmp_path):
    (tmp_path / "p.jsonl").write_text(jsonl(PROMPTS))
    command = ["generate", "--model", small, "--prompts", "p.jsonl", "--judge", other]
    command += ["--sampler", "top_p=0.9", "--new-tokens", 6, "--name", "s"]
    for warehouse, options in ((tmp_path / "alone", []), (None, ["--workers", 2])):
        options += ["--warehouse", warehouse] * bool(warehouse)
        assert not cli(*command, *options).status
        assert "complete" in cli("pair", "s", "s-judge-other", *options).out
    assert_same_rows(wh, alone)
    assert_frame_equal(*(w.sql("FROM steps ORDER BY ALL") for w in (wh, alone)), check_exact=True)


def test_a_sampler_that_workers_cannot_load_is_refused_before_any_work(wh, small, folder):
    with pytest.raises(TailwhError, match="Workers cannot load the sampler"):
        wh.generate(small, PROMPTS, sampler=lambda _, scores: scores, workers=2)
    assert not list(folder.glob("manifests/*"))


@pytest.mark.long
def test_a_cluster_loses_a_worker_and_no_row(two_nodes, wh, alone, corpus, tmp_path, capfd):
    alone.ingest(bigram(), corpus, oracle=bigram(1))
    dying = bigram(mishap=partial(die, tmp_path / "died"))
    wh.ingest(dying, corpus, oracle=bigram(1), ray=two_nodes)
    assert capfd.readouterr().err.count("A worker died") == 1
    assert_same_rows(wh, alone)


@pytest.mark.long
def test_a_cluster_names_an_import_error_and_does_every_job(
    two_nodes, wh, alone, small, other, corpus, partitions, monkeypatch
):
    module = types.ModuleType("only_on_the_driver")
    module.Kind = type("Kind", (Bigram,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(TailwhError, match="No module named 'only_on_the_driver'") as refusal:
        wh.ingest(bigram(kind=module.Kind), corpus, ray=two_nodes, workers=1)
    assert len(str(refusal.value).splitlines()) == 2

    for warehouse, options in ((alone, {}), (wh, {"ray": two_nodes})):
        (oracle,) = warehouse.ingest(other, corpus, context=64)
        warehouse.generate(small, PROMPTS, new_tokens=4, **options)
        if options:
            forbid_writing_here(monkeypatch)
        (run,) = warehouse.ingest(small, corpus, **options)
        warehouse.pair(run, oracle, **options)
    assert_same_rows(wh, alone)
