"""DuckDB behaves differently where it finds a Jupyter kernel."""

import sys

import pytest
from support import run

IN_A_KERNEL = """
import sys, types
kernel = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules["IPython"] = types.ModuleType("IPython")
sys.modules["IPython"].get_ipython = lambda: kernel
sys.modules["ipywidgets"] = None

import tailwh
print(tailwh.connect(sys.argv[1]).sql("SELECT count(*) FROM tokens").item())
"""


@pytest.mark.slow
def test_a_query_needs_no_widgets(undisturbed):
    done = run(sys.executable, "-c", IN_A_KERNEL, undisturbed._service.store.root)
    assert int(done.stdout) == undisturbed.runs()["tokens"].sum()
