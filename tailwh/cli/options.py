"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

WarehousePath = Annotated[
    str | None,
    Option(
        "--warehouse",
        metavar="PATH",
        help="A folder or s3://BUCKET/PREFIX. Default: TAILWH_WAREHOUSE, else ./tailwh-warehouse.",
    ),
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="Rounded: table (default), latex, short-markdown. Full: csv, json, jsonl, markdown.",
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
    bool, Option("--exact", help="In CSV, leave cells that spreadsheets would run as formulas.")
]
Runs = Annotated[
    list[str] | None,
    Option("--run", metavar="RUN", help="A run, or a pattern: 'gpt2-*'. Repeatable."),
]
