"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

WarehousePath = Annotated[
    str | None,
    Option(
        "--warehouse",
        metavar="PATH",
        help="Where the runs are stored: a folder or s3://BUCKET/PREFIX. "
        "Default: TAILWH_WAREHOUSE, else ./tailwh-warehouse.",
    ),
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="table (the default), latex and short-markdown round the main columns. "
        "csv, json, jsonl and markdown give every column in full.",
    ),
]
OutputFile = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write a .csv, .json, .jsonl, .md, .tex, .txt or .parquet.",
    ),
]
Exact = Annotated[
    bool, Option("--exact", help="In CSV, do not put ' before cells that look like formulas.")
]
Runs = Annotated[
    list[str] | None,
    Option("--run", metavar="RUN", help="Only this run, or a pattern like 'gpt2-*'. Repeatable."),
]
