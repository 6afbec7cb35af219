"""Random scores in place of a model's, for benchmarks/scale.py. Workers import this too."""

import numpy as np
import pyarrow as pa

from tailwh.ingest.kernels.layout import LAYOUTS
from tailwh.ingest.types import Result, Scores

ROWS = {"tokens": 2**18, "boundaries": 2**18, "spectra": 2**14}  # after which they repeat


def shape_spectra(values, rng):
    """With about 120 levels in the tail, as gpt-neo-125m's have."""
    layout, rows, levels = LAYOUTS["spectra"], len(values), np.arange(160)
    centre, spread = rng.normal(55, 8, (rows, 1)), rng.normal(17, 2, (rows, 1))
    counts = rng.poisson(20_000 / spread * np.exp(-(((levels - centre) / spread) ** 2) / 2))
    layout.of(values, "tail_counts")[:] = np.pad(counts, [(0, 0), (0, 512 - len(levels))])
    layout.of(values, "tail_depths")[:] = np.arange(512) / 4
    layout.of(values, "head_depths").sort()
    layout.of(values, "top_ids")[:] *= 400


def random_table(kind, rng):
    """Packed, as a GPU hands it over."""
    layout = LAYOUTS[kind]
    values = rng.random((ROWS[kind], layout.width), np.float32)
    for column in layout.columns:
        layout.of(values, column.name)[:] *= -1 if column.bounds[1] == 0 else 1
    if kind == "spectra":
        shape_spectra(values, rng)
    return pa.concat_tables([pa.table(layout.to_columns(values))] * (2**18 // len(values)))


class StandIn:
    @classmethod
    def of(cls, *_):
        return cls()

    def load(self, stack, notify, advance):
        tables = {kind: random_table(kind, np.random.default_rng(0)) for kind in ROWS}

        def score(task):
            first, last = task.windows[0], task.windows[-1]
            rows = np.arange(first.row, last.row + len(last.scored))
            results = {m: Result(rows, tables[m.kind][: len(rows)]) for m in task.wanted}
            advance(task.rows)
            return Scores("", 1, {0: "float32"}, lambda: results)

        return score
