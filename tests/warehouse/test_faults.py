import itertools
import multiprocessing
import random
import shutil
import signal

import pytest
import tiny
from partitioned import jsonl
from polars.testing import assert_frame_equal
from support import assert_same_rows, contents

import tailwh
from tailwh import TailwhError

pytestmark = pytest.mark.slow

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "tailwh.cli",
        "tailwh.ingest.jobs.generate.command",
        "tailwh.ingest.jobs.score.command",
        "tailwh.ingest.kernels.cpu.head",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)


@pytest.fixture
def start(folder, tmp_path):
    from faults import run_with_fault

    def start(*arguments, fault=None, at=0, after_tokens=False, warehouse=folder):
        arguments = [*arguments, "--warehouse", warehouse]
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


def kill_until_done(start, command, step):
    """Each time later, so that kills fall all through the job. Returns how many there were."""
    for kills, at in enumerate(itertools.count(3, step)):
        if (status := finish(start(*command, fault="SIGKILL", at=at))) == 0:
            return kills
        assert status == -signal.SIGKILL
    raise AssertionError


def assert_same_view(view, ours, theirs):
    tables = [warehouse.sql(f"FROM {view} ORDER BY ALL") for warehouse in (ours, theirs)]
    assert len(tables[0])
    assert_frame_equal(*tables, check_exact=True)


def test_a_killed_generation_resumes_to_the_same_rows(start, wh, cli, small, other, tmp_path):
    (prompts := tmp_path / "p.jsonl").write_text(jsonl(tiny.sentences(70, words=6)))
    command = ["generate", "--model", small, "--prompts", prompts, "--new-tokens", 6]
    command += ["--sampler", "top_p=0.9", "--oracle", other, "--judge", other]
    assert not cli(*command, "--warehouse", tmp_path / "whole").status
    assert kill_until_done(start, command, 37) > 3
    assert_same_rows(wh, whole := tailwh.connect(tmp_path / "whole"))
    for view in ("steps", "spectra", "words"):
        assert_same_view(view, wh, whole)


@pytest.mark.parametrize("job", ["pair", "derive"])
def test_a_killed_replay_resumes_to_the_same_rows(job, start, wh, small, other, corpus, folder):
    first, second = wh.ingest([small, other], corpus, keep="none")
    whole = shutil.copytree(folder, folder.with_name("whole"))
    command = [job, first, second] if job == "pair" else [job, first]
    assert finish(start(*command, warehouse=whole)) == 0
    assert kill_until_done(start, command, 5) > 2
    assert_same_view("pairs" if job == "pair" else "mine", wh, tailwh.connect(whole))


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
