"""Workers: processes on this machine, and a real Ray on loopback."""

import sys
import time
import types
from unittest import mock

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster
from support import assert_same_rows

import tailwh
from tailwh.ingest.corpus import records
from tailwh.ingest.score import cluster as clusters
from tailwh.ingest.score import processes
from tailwh.ingest.write.writer import Writer
from tailwh.warehouse.errors import TailwhError

pytestmark = pytest.mark.slow


@pytest.fixture
def two_nodes():
    node = {"num_cpus": 1, "object_store_memory": 2**27}
    # Ray's API server would ask cloud metadata addresses where it runs.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.add_node(**node)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def descendants(title):
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            found += [child] * (title in " ".join(child.cmdline()))
        except psutil.Error:
            continue
    return found


def test_a_cluster_loses_a_worker_and_no_row(
    two_nodes, wh, small, other, corpus, undisturbed, monkeypatch, capfd
):
    assert two_nodes.address.startswith("127.0.0.1:")
    assert not descendants("dashboard/dashboard.py")  # it would probe cloud metadata addresses
    result, killed = clusters._Remote.answer, []

    def kill_after_the_first_result(self, reference):
        if not killed and reference is not self._started:
            killed.extend(descendants("ray::Actor"))
            for worker in killed:
                worker.kill()
        return result(self, reference)

    class Actor(clusters.Actor):
        def __init__(self, *arguments):
            if ray.get_runtime_context().was_current_actor_reconstructed:
                time.sleep(6)  # as on a busy node
            super().__init__(*arguments)

    monkeypatch.setattr(clusters, "Actor", Actor)
    monkeypatch.setattr(clusters._Remote, "answer", kill_after_the_first_result)
    wh.ingest(small, corpus, oracle=other, ray=two_nodes.address)
    assert killed
    notices = capfd.readouterr().err
    # The time that a worker takes to restart must not count as further deaths.
    assert 1 <= notices.count("A worker died") <= len(killed)
    assert "max_restarts" not in notices  # Ray's warning that a restart may fail
    assert_same_rows(wh, undisturbed)


def test_local_workers_need_no_ray_and_outlive_a_death(
    cli, wh, small, other, corpus, undisturbed, monkeypatch
):
    monkeypatch.delitem(sys.modules, "ray")
    submit, killed = processes._Process.submit, []

    def kill_the_first(self, task):
        if not killed:
            killed.append(self._child.kill())
        return submit(self, task)

    monkeypatch.setattr(processes._Process, "submit", kill_the_first)
    command = ["ingest", "--model", small, "--oracle", other, "--corpus", corpus]
    assert "partial" in cli(*command, "--shard", "1/3").out
    result = cli(*command, "--workers", 2)
    assert "complete" in result.out
    assert result.err.count("A worker died") == 1
    assert "ray" not in sys.modules
    assert not descendants(processes.__name__)
    assert_same_rows(wh, undisturbed)


def test_a_cluster_names_an_import_error_and_fills_partitions(
    two_nodes, wh, small, other, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(records, "PARTITION_BYTES", 4000)
    module = types.ModuleType("only_on_the_driver")
    module.Actor = type("Actor", (clusters.Actor,), {"__module__": module.__name__})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        patch.setattr(clusters, "Actor", module.Actor)
        with pytest.raises(TailwhError, match="No module named 'only_on_the_driver'") as refusal:
            wh.ingest(small, corpus, ray=two_nodes.address, workers=1)
    assert len(str(refusal.value).splitlines()) == 2

    (alone := tailwh.connect(tmp_path / "alone")).ingest(small, corpus, oracle=other)
    monkeypatch.setattr(Writer, "add", lambda *_, **__: pytest.fail("the driver wrote rows"))
    wh.ingest(small, corpus, oracle=other, ray=two_nodes.address)
    assert_same_rows(wh, alone)
