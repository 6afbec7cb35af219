"""Small things that several test files need."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

ROOT = Path(__file__).parents[2]
TAILWH = [sys.executable, "-m", "tailwh"]
DUCKDB = [sys.executable, "-m", "duckdb_cli"]
_ORDER = {"tokens": "doc, pos", "pairs": "doc, pos", "documents": "doc"}


def require(is_there, what):
    """Skips the test without it, except where everything must run."""
    if not is_there:
        (pytest.fail if os.environ.get("TAILWH_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def require_llama():
    """Its build takes minutes, so only .ci/run installs it."""
    require(find_spec("llama_cpp"), "the extra 'llama'")


def program(name):
    path = shutil.which(name, path=f"{ROOT}/.tools/bin{os.pathsep}{os.environ['PATH']}")
    require(path, name)
    return path


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done


def contents(warehouse, view, where="true"):
    return warehouse.sql(f"FROM {view} WHERE {where} ORDER BY run, {_ORDER[view]}")


def assert_same_rows(warehouse, expected, ignoring=""):
    for view in _ORDER:
        ours, theirs = (
            contents(w, view).drop(ignoring, strict=False) for w in (warehouse, expected)
        )
        assert len(theirs)
        assert_frame_equal(ours, theirs, check_exact=True)
    assert set(warehouse.sql("SELECT status FROM runs")["status"]) == {"complete"}
