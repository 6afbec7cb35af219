import multiprocessing
import random
import signal

import pytest
from support import assert_same_rows, contents

from tailwh import TailwhError

pytestmark = pytest.mark.slow

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "tailwh.cli",
        "tailwh.ingest.job",
        "tailwh.ingest.kernels.cpu.head",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)


@pytest.fixture
def start(folder, tmp_path):
    from faults import run_with_fault

    def start(*arguments, fault=None, at=0, after_tokens=False):
        arguments = [*arguments, "--warehouse", folder]
        child = processes.Process(
            target=run_with_fault, args=(arguments, fault, at, after_tokens, tmp_path / "log")
        )
        child.start()
        return child

    return start


@pytest.fixture
def ingest(small, other, corpus):
    return ["ingest", "--model", small, "--oracle", other, "--corpus", corpus]


def finish(child):
    child.join()
    return child.exitcode


def assert_readable(wh):
    """Whatever is visible is whole: each run has the rows that it claims, once."""
    try:
        claimed = wh.sql("SELECT coalesce(sum(tokens), 0) FROM runs").item()
    except TailwhError as error:
        assert "no runs" in str(error)
        return 0
    assert len(contents(wh, "tokens").unique(["run", "doc", "pos"])) == claimed
    return claimed


def test_a_killed_ingest_resumes_to_the_same_rows(start, ingest, wh, undisturbed, cli):
    points, progress = random.Random(0), []
    for after_tokens in [False] * 3 + [True] * 3:
        at = points.randrange(4, 30)
        child = start(*ingest, fault="SIGKILL", at=at, after_tokens=after_tokens)
        assert finish(child) == -signal.SIGKILL
        progress.append(assert_readable(wh))
    assert progress == sorted(progress)
    assert progress[2] < progress[3] < progress[4] < progress[5]
    assert finish(start(*ingest)) == 0
    assert_same_rows(wh, undisturbed)
    for at in (1, 4, 8, 12):
        assert finish(start("compact", fault="SIGKILL", at=at)) == -signal.SIGKILL
        assert_same_rows(wh, undisturbed)
    assert not cli("verify").status


@pytest.mark.parametrize(
    ("fault", "status", "message"), [("SIGINT", 130, "resumes"), ("full", 1, "No space left")]
)
def test_an_interrupt_or_a_full_disk(
    fault, status, message, start, ingest, wh, undisturbed, tmp_path
):
    assert finish(start(*ingest, fault=fault, at=15, after_tokens=True)) == status
    log = (tmp_path / "log").read_text()
    assert message in log
    assert "Traceback" not in log
    assert 0 < assert_readable(wh) < len(contents(undisturbed, "tokens"))
    assert finish(start(*ingest)) == 0
    assert_same_rows(wh, undisturbed)


def test_ingests_at_the_same_time(start, ingest, wh, undisturbed, folder, small, cli):
    children = [
        start(*ingest),
        start(*ingest),
        start("ingest", "--model", small, "--name", "extra"),
    ]
    assert list(map(finish, children)) == [0, 0, 0]
    assert not cli("rm", "extra").status
    assert_same_rows(wh, undisturbed)
    ranges = [(path.parent, path.name.split("-")[0]) for path in folder.rglob("*.commit.json")]
    assert len(ranges) == len(set(ranges))


def test_shards_at_the_same_time(start, ingest, wh, undisturbed):
    children = [start(*ingest, "--shard", f"{index}/2") for index in (1, 0)]
    assert list(map(finish, children)) == [0, 0]
    assert_same_rows(wh, undisturbed)
