"""HTML pages. Every value is escaped, and a page may load or run nothing."""

import os
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import jinja2

from tailwh.output import export
from tailwh.output.terminal import inert
from tailwh.warehouse.errors import TailwhError


def _harmless(value: Any) -> Any:
    return "\n".join(map(inert, value.split("\n"))) if type(value) is str else value


def require_html(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise TailwhError(f"This writes HTML: end {path} in .html.")
    export.require_writable(path)


@dataclass(frozen=True)
class Page:
    """One HTML file, which a notebook can show."""

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        require_html(Path(path))
        with export.replacing(Path(path)) as temporary:
            temporary.write_text(self.html, "utf-8")

    def _repr_html_(self) -> str:
        """In a frame, so that neither the page's styles nor the notebook's reach the other."""
        style = "width: 100%; height: 34rem; border: 0; resize: vertical"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def render_page(template: str, **values: Any) -> Page:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_harmless,
        trim_blocks=True,
    )
    return Page(environment.get_template(template).render(values))
