"""Real Ray, on loopback."""

import time

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster
from support import assert_same_rows

from tailwh.ingest.score import ray_pool


@pytest.fixture
def two_nodes():
    node = {"num_cpus": 1, "object_store_memory": 2**27}
    with ray_pool.without_api_server():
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
    result, killed = ray_pool.RayPool._result, []

    def kill_after_the_first_result(self, reference):
        if not killed:
            killed.extend(descendants("ray::Worker"))
            for worker in killed:
                worker.kill()
        return result(self, reference)

    class Worker(ray_pool.Worker):
        def __init__(self, *arguments):
            if ray.get_runtime_context().was_current_actor_reconstructed:
                time.sleep(6)  # as on a busy node
            super().__init__(*arguments)

    monkeypatch.setattr(ray_pool, "Worker", Worker)
    monkeypatch.setattr(ray_pool.RayPool, "_result", kill_after_the_first_result)
    wh.ingest(small, corpus, oracle=other, ray=two_nodes.address)
    assert killed
    notices = capfd.readouterr().err
    # The time that a worker takes to restart must not count as further deaths.
    assert 1 <= notices.count("A worker died") <= len(killed)
    assert "max_restarts" not in notices  # Ray's warning that a restart may fail
    assert_same_rows(wh, undisturbed)


def test_local_workers_finish_a_run_begun_by_a_shard(cli, wh, small, other, corpus, undisturbed):
    command = ["ingest", "--model", small, "--oracle", other, "--corpus", corpus]
    assert "partial" in cli(*command, "--shard", "1/3").out
    assert "complete" in cli(*command, "--workers", 2).out
    assert not ray.is_initialized()
    assert_same_rows(wh, undisturbed)
