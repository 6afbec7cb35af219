"""Makes HTML pages. Every value is escaped. A page loads nothing, and runs only its script."""

import base64
import hashlib
import json
import os
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from tailwh.ingest.sampling.sampler import STEPS
from tailwh.output import export
from tailwh.output.terminal import inert
from tailwh.report.cuts import RULES
from tailwh.warehouse.errors import TailwhError
from tailwh.warehouse.spectra import BINS_PER_NAT, HEAD_TOKENS

_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("rules.js", "drawing.js", "viewer.js", "page.js")


def _harmless(value: Any) -> Any:
    return "\n".join(map(inert, value.split("\n"))) if type(value) is str else value


def require_html(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise TailwhError(f"This writes HTML: end {path} in .html.")
    export.require_writable(path)


@dataclass(frozen=True)
class Page:
    """Holds one HTML file, which a notebook can show."""

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        require_html(Path(path))
        with export.replacing(Path(path)) as temporary:
            temporary.write_text(self.html, "utf-8")

    def _repr_html_(self) -> str:
        """Puts the page in a frame, so that its styles and the notebook's stay apart."""
        style = "width: 100%; height: 44rem; border: 0; resize: vertical"
        page = escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _script() -> str:
    settings = {
        "head": HEAD_TOKENS,
        "bin": 1 / BINS_PER_NAT,
        "usual": {rule: step.usual for rule in RULES if (step := STEPS[rule])},
    }
    files = ((_TEMPLATES / name).read_text("utf-8") for name in _SCRIPTS)
    return "\n".join(['"use strict";', f"const SETTINGS = {json.dumps(settings)};", *files])


def render_page(template: str, **values: Any) -> Page:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_harmless,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = _script()
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values |= {"script": Markup(script), "script_hash": script_hash}
    return Page(environment.get_template(template).render(values))
