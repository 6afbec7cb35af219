import os
import shutil
import sys
import zipfile

import pytest
from support import DUCKDB, ROOT, run

pytestmark = pytest.mark.slow


@pytest.mark.catalog
@pytest.mark.long
def test_the_wheel_works_outside_the_checkout(tmp_path, folder, small):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("tailwh", "ingest", "queries", "warehouse"):
        shutil.copytree(
            ROOT / name,
            source / name,
            ignore=shutil.ignore_patterns("__pycache__", "ingest", "queries", "warehouse"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    code = {path.name for path in source.glob("*/**/*") if path.is_file()}
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        source,
        "-w",
        tmp_path,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert code <= {name.rpartition("/")[2] for name in wheel.namelist()}
        assert {
            name.partition("/")[0] for name in wheel.namelist() if ".dist-info" not in name
        } == {"tailwh"}
        wheel.extractall(site)

    script = f"""
import tailwh, tailwh.ingest.jobs.score.command, tailwh.queries
assert tailwh.ingest.jobs.score.command.__file__.startswith({str(site)!r})
tailwh.connect().ingest({small!r}, max_tokens=100)
print(tailwh.connect().query("binned_gold_vs_expected")["tokens"].sum())"""
    assert (
        run(sys.executable, "-c", script, env=os.environ | {"PYTHONPATH": str(site)}).stdout
        == "100\n"
    )
    assert (
        "100"
        in run(*DUCKDB, "-csv", folder / "tailwh.duckdb", "SELECT count(*) FROM tokens").stdout
    )
