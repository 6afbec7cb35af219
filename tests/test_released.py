"""The two promises, against fixtures that release 0.1.0 wrote. Never regenerate those."""

import json
import shutil

import pytest
from support import ROOT
from surface import surface

from tailwh.warehouse.sql import analyses

FIXTURES = ROOT / "tests/fixtures"
INPUTS = FIXTURES / "format-1-inputs"


def released(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


@pytest.fixture
def format_1(folder):
    shutil.copytree(FIXTURES / "format-1", folder)


def assert_rows(cli, source, expected, **tolerance):
    columns = ", ".join(f'"{name}"' for name in expected[0])
    rows = cli("sql", f"SELECT {columns} FROM {source} ORDER BY ALL", "--format", "json").rows()
    for ours, theirs in zip(rows, expected, strict=True):
        for name, value in theirs.items():
            assert ours[name] == value or ours[name] == pytest.approx(value, **tolerance), name


@pytest.mark.slow
@pytest.mark.catalog
def test_the_released_surface_is_a_floor(format_1, folder, cli):
    assert not cli("runs").status
    floor = released("surface")
    today = surface(folder / "tailwh.duckdb", floor["columns"])
    today["defaults"] = {name: a.options for name, a in analyses.built_in().items()}
    for part, things in floor.items():
        for thing, facts in things.items():
            assert {name: today[part][thing].get(name) for name in facts} == facts, (part, thing)


@pytest.mark.slow
def test_a_format_1_warehouse_opens_whole(format_1, wh, cli):
    assert not cli("verify").status
    for source, expected in released("format-1").items():
        assert_rows(cli, source, expected, rel=1e-12)
    assert all(len(wh.query(name)) for name in released("surface")["columns"])


@pytest.mark.slow
def test_a_format_1_run_resumes_and_extends_under_its_old_name(format_1, folder, wh, cli):
    def ingest(**options):
        options |= {"oracle": INPUTS / "teacher", "prompt_field": "q"}
        names = wh.ingest(INPUTS / "pupil", INPUTS / "asked.jsonl", **options)
        assert names == ["old-name", "old-name-teacher"]
        return wh.sql("SELECT DISTINCT status, tokens FROM runs WHERE run LIKE 'old%'").rows()

    stored = {path: path.read_bytes() for path in folder.rglob("*.parquet")}
    assert ingest(max_tokens=12, name="old-name") == [("complete", 12)]
    assert ingest() == [("complete", 40)]
    for view, expected in released("format-1-extended").items():
        assert_rows(cli, f"{view} WHERE run LIKE 'old%'", expected, abs=1e-5)
    assert all(path.read_bytes() == data for path, data in stored.items())
    assert not cli("verify").status
