"""HTML pages. Every value is escaped, and a page may load or run nothing."""

from pathlib import Path
from typing import Any

import jinja2

from tailwh.output import export
from tailwh.output.terminal import inert


def _harmless(value: Any) -> Any:
    return "\n".join(map(inert, value.split("\n"))) if type(value) is str else value


def write_page(template: str, path: Path, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_harmless,
        trim_blocks=True,
    )
    with export.replacing(path) as temporary:
        temporary.write_text(environment.get_template(template).render(values), "utf-8")
