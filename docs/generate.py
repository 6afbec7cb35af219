"""Writes the reference pages from the declarations: python docs/generate.py"""

from pathlib import Path

import duckdb

from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.sql import analyses, views, vocabulary
from tailwh.warehouse.sql.parameters import SHARED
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

A view is a table that you can query in SQL, with `tailwh sql` or in DuckDB's shell. Each view holds
all the runs of the warehouse, so group or filter by `run`. [Concepts](concepts.md) explains the
terms. Views and macros whose names start with an underscore are private, and may change.
"""
_ANALYSES = """# Analyses

<!-- Written by docs/generate.py from the headers in queries/. -->

This page describes every built-in analysis, in alphabetical order. To find the one for your
question, start at [Which analysis do I need?](questions.md) [Concepts](concepts.md) explains the
terms. You can run an analysis with tailwh, or call it as a table macro in DuckDB's shell:

```sh
tailwh query binned_gold_vs_expected --run RUN -p bins=20
duckdb tailwh-warehouse/tailwh.duckdb "FROM binned_gold_vs_expected(runs := ['RUN'], bins := 20)"
```

Every analysis takes `runs`, which is a list of names or patterns, or NULL for all runs. Every one
also takes [`where`](own-analyses.md#choosing-rows) to choose rows. Those that estimate something
take [`by` and `cluster`](own-analyses.md#subsets-and-clusters) too.

In the formulas, p is the model's distribution and q is the oracle's. g is the probability that the
model gives to the gold token, H is the entropy, and V is the size of the vocabulary. Σ sums over
the vocabulary unless the formula says otherwise, and a mean is taken over the scored tokens.

These columns mean the same in every result:

| column | meaning |
|---|---|
| `tokens` | How many tokens the row rests on |
| `se`, `ci_low`, `ci_high` | The standard error and the 95% interval of the column before them |
| `X`* | A further estimate, which comes with `X_se`, `X_ci_low` and `X_ci_high` |
| `control_…` | The same estimate, made from the [controls](concepts.md#the-control) |
| `in_blocks` | True with under 20 documents or prompts. The interval then holds only for those |
| `exact` | Whether the model's share came from [spectra](distributions.md#spectra), not controls |
| `subset` | The value of each field or class named in `by`; NULL where a document lacks it |
| `warning` | A reason to distrust the row. The CLI also prints it |

[Theory](theory.md) gives the definitions and the method of the intervals.
"""
_VOCABULARY = """# The vocabulary of analyses

<!-- Written by docs/generate.py from the comments in queries/macros. -->

Every built-in analysis is written with DuckDB's functions, the [views](views.md) and the macros on
this page. [Your own analyses](own-analyses.md) may use the same ones. Most need only `sliced` and
`estimate`. Four terms recur:

- A **stratum** is what one estimate is about: a run, a subset of its rows, and any second run that
  those rows belong to. It is a struct, with the fields `run`, `subset`, `partner`, `size` (its
  rows), `samples` (for each prompt), `in_blocks`, `warning`, and `place`, which orders subsets.
- A **cluster** is a group of rows that an interval treats as independent of the others, such as a
  document. Its number is in the column `cluster_id`.
- An **estimate** is a struct that holds a `value`, its `se`, and the values that it would have
  without each cluster. List it under `Output columns`, and tailwh turns it into four columns.
- A **spectrum** is one position's distribution without the names of its tokens.

In a file that is a plain query, tailwh adds the arguments `runs`, `by`, `cluster`, `where`,
`exact`, `positions`, `baseline` and `cluster_id` to each call that takes them, so they are not
shown here. In the shell, or in a macro of your own, give those that you need by name.
"""
_TOPICS = [
    "Rows",
    "Strata and clusters",
    "Estimates",
    "Texts",
    "Two runs",
    "Two classes",
    "Generated text",
]
_TOPICS += ["Spectra", "Truncation rules", "Choices"]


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
            if key in (*analyses.SLICING, "baseline"):
                continue
            page += f"- `{key}` (default {default}): {header[f'Parameter {key}']}\n"
        if "baseline" in analysis.options:
            page += "- It takes a [`baseline`](own-analyses.md#comparing-with-a-baseline).\n"
        page += "- Columns: " + ", ".join(listed).replace("*", "\\*") + "\n"
    return page


def vocabulary_page():
    page, topics = _VOCABULARY, dict.fromkeys(_TOPICS, "")
    for name, (macro, topic, meaning) in vocabulary.entries().items():
        if name.startswith("_"):
            continue
        handed_on = [*SHARED, "cluster_id"] * (name in vocabulary.signatures())
        given = {p: value for p, value in macro.parameters.items() if p not in handed_on}
        call = ", ".join(p if value is None else f"{p} := {value}" for p, value in given.items())
        call = f"{'FROM ' * macro.is_table}{name}({call})"
        topics[topic] += f"\n### {name}\n\n`{call}`\n\n{meaning}\n"
    page += "".join(f"\n## {topic}\n{text}" for topic, text in topics.items())
    page += "\n## Further columns\n\n`stored`, `picked` and `sliced` give these too.\n\n"
    page += "| column | in | meaning |\n|---|---|---|\n"
    for where, further in views.FURTHER.items():
        page += "".join(f"| `{c.name}` | {where} | {c.meaning} |\n" for c in further)
    return page


PAGES = {"views.md": views_page, "analyses.md": analyses_page, "vocabulary.md": vocabulary_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (Path(__file__).parent / file).write_text(page(), "utf-8")
