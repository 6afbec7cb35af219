"""Writes the two reference pages from the declarations: python docs/generate.py"""

from pathlib import Path

import duckdb

from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.sql import analyses, views
from tailwh.warehouse.sql.session import Library, create
from tailwh.warehouse.storage.outputs import Inventory
from tailwh.warehouse.storage.store import LocalStore

_GRAINS = {
    "runs": "One row per run.",
    "documents": "One row per run and document. An empty document keeps its number.",
    "tokens": """One row per run, document and position. p is the softmax over every row of the
model's output head that has a finite logit. Logs are natural. Values are stored as float32, within
1e-4 (absolute or relative) of a float64 computation from the same logits.""",
    "words": """One row per run, document and whitespace-separated word. A token belongs to the
first word that it touches. Whitespace goes with the next word, or at the end with the last.""",
    "pairs": """One row per model, oracle and position. Both distributions are renormalised over
the tokenizer's ids, since heads are padded to different widths.""",
    "spectra": """One row per run, document and position: the distribution without its tokens'
names. See [distributions](distributions.md#spectra).""",
    "vocabulary": "One row per run and token in its `top_ids`.",
    "steps": "One row per generated token. See [generating](generating.md).",
}
_VIEWS = """# Views

<!-- Written by docs/generate.py from warehouse/columns.py. -->

Views and macros whose names start with an underscore are private, and may change.
"""
_ANALYSES = """# Analyses

<!-- Written by docs/generate.py from the headers in queries/. -->

```sh
tailwh query binned_gold_vs_expected --run RUN -p bins=20
duckdb tailwh-warehouse/tailwh.duckdb "FROM binned_gold_vs_expected(runs := ['RUN'], bins := 20)"
```

Every analysis takes `runs`, a list of names or patterns, or NULL for all, and
[`where`](own-analyses.md#choosing-rows). Those that estimate something also take
[`by` and `cluster`](own-analyses.md#subsets-and-clusters). In a formula, p is the model's
distribution, q the oracle's, g is p at the gold token, H the entropy, and a mean is over tokens.
Results share these columns:

| column | meaning |
|---|---|
| `tokens` | How many tokens the row rests on |
| `se`, `ci_low`, `ci_high` | The clustered error and 95% interval of the column before them |
| `X`* | A further estimate, which comes with `X_se`, `X_ci_low` and `X_ci_high` |
| `control_…` | The same estimate with the sampled token in the gold's place |
| `in_blocks` | True under 20 documents or prompts: the interval then describes those only |
| `exact` | Whether the model's side came from [spectra](distributions.md#spectra) |
| `subset` | The value of each field or class named in `by`; NULL where a document lacks it |
| `warning` | A reason to distrust the row. The CLI also prints it |

[Theory](theory.md) gives the definitions and the method of the intervals.
"""


def views_page():
    page = _VIEWS
    for view, columns in VIEWS.items():
        page += f"\n## {view}\n\n{_GRAINS[view]}\n\n| column | type | meaning |\n|---|---|---|\n"
        for c in columns:
            page += f"| `{c.name}` | {c.type.replace('FLOAT', 'DOUBLE')} | {c.meaning} |\n"
    return page


def analyses_page():
    connection, page = duckdb.connect(), _ANALYSES
    library = Library(Inventory(LocalStore(str(Path(__file__).parent))))
    create(connection, [*views.definitions([]), *library.checked_definitions()])
    for name, analysis in analyses.built_in().items():
        header, columns = analysis.header, connection.sql(f"FROM {name}()").columns
        assert {c.strip() for c in header["Table"].split(",")} <= set(columns), name
        listed = [
            f"`{c}`" + "*" * (f"{c}_se" in columns)
            for c in columns
            if not c.endswith(("_se", "_ci_low", "_ci_high"))
        ]
        needs = f" Needs {header['Needs']}." if "Needs" in header else ""
        page += f"\n## {name}\n\n**{analysis.question}** One row per {header['Grain']}.{needs}\n"
        page += f"\n{header['Reading']} {header.get('Note', '')}".rstrip() + "\n\n"
        page += f"- Formula: {header['Formula']}\n"
        for key, default in analysis.options.items():
            if key in analyses.SLICING:
                continue
            page += f"- `{key}` (default {default}): {header[f'Parameter {key}']}\n"
        page += "- Columns: " + ", ".join(listed).replace("*", "\\*") + "\n"
    return page


PAGES = {"views.md": views_page, "analyses.md": analyses_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (Path(__file__).parent / file).write_text(page(), "utf-8")
