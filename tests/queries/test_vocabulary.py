"""A built-in analysis is a file that a user could have written."""

import re

import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from simulator import World
from support import ROOT
from untidy import Study

from tailwh.warehouse.sql import analyses, vocabulary

ALL = analyses.built_in()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(seed=1, documents=22, longest=12).write(tmp_path_factory.mktemp("vocabulary"))


@pytest.mark.parametrize("name", [n for n, one in ALL.items() if one.group != "choices"])
@pytest.mark.long
def test_the_shown_sql_runs_as_a_file_and_an_edit_takes_effect(name, study, cli, tmp_path):
    source, file = cli("query", name, "--show-sql").out, tmp_path / "mine.sql"
    expected = study.query(name)
    file.write_text(source, "utf-8")
    assert len(expected)
    assert_frame_equal(study.query(file), expected, abs_tol=1e-9)

    body = re.sub(r"(?m)^\s*--.*\n", "", source).strip().removesuffix(";")
    header = "".join(re.match(r"(--.*\n)+", source)[0])
    file.write_text(f"{header}SELECT * FROM ({body}\n) LIMIT 1", "utf-8")
    assert len(study.query(file)) == 1


def test_analyses_call_only_what_the_manual_documents():
    page = (ROOT / "docs" / "vocabulary.md").read_text("utf-8")
    for name, analysis in ALL.items():
        code = re.sub(r"--.*", "", analysis.source)
        assert not re.findall(r"\b(?:FROM|JOIN) _\w+|\b_\w+\(", code), name
        called = set(re.findall(r"(\w+)\(", code)) & set(vocabulary.entries())
        assert called or "ref(" in code, name
        assert all(f"### {macro}\n" in page for macro in called), name


def test_no_line_of_sql_is_over_100_columns():
    for path in (ROOT / "queries").glob("*/*.sql"):
        assert max(map(len, path.read_text("utf-8").splitlines())) <= 100, path.name


@pytest.mark.slow
def test_a_users_file_may_have_the_name_of_a_newer_macro(wh, folder):
    world = World(25, 20)
    world.write(folder, "a", world.truth)
    expected = wh.query("summary")
    (folder / "queries").mkdir()
    for name in ("share", "estimate"):
        (folder / "queries" / f"{name}.sql").write_text(f"SELECT '{name}' AS mine")
        assert wh.sql(f"FROM {name}()").rows() == [(name,)]
    assert_frame_equal(wh.query("summary"), expected)


def test_columns_are_chosen_in_every_format(cli, wh, folder, tmp_path):
    world = World(25, 20)
    world.write(folder, "a", world.truth)
    asked = ("query", "summary", "--columns", "se, run")
    assert list(cli(*asked, "--format", "json").rows()[0]) == ["se", "run"]
    assert cli(*asked, "--format", "csv").out.splitlines()[0] == "se,run"
    assert cli(*asked).out.split()[:2] == ["se", "run"]
    cli(*asked, "-o", tmp_path / "two.parquet")
    assert pq.read_schema(tmp_path / "two.parquet").names == ["se", "run"]
    assert wh.query("summary", columns=["se", "run"]).columns == ["se", "run"]
    short = wh.table("summary", "short-markdown", columns="loss,ci_low,ci_high")
    assert short.splitlines()[0].replace("\\", "").strip("| ") == "loss [95% CI]"
    cli("query", "summary", "--columns", "los").refused("los", "loss")
