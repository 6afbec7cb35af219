"""Pages in a real browser."""

import html
import json
import os
import re
from pathlib import Path

from support import program, run


def in_browser(path, tmp_path, size="1366,768"):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += f" --window-size={size}"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    rules = "--host-resolver-rules=MAP * ~NOTFOUND"
    return run(
        program("chromium"),
        *flags.split(),
        rules,
        f"--user-data-dir={tmp_path}/profile",
        Path(path).resolve().as_uri(),
    ).stdout


def evaluated(page, script, tmp_path, **options):
    """What a function's body returns in a page. The page's policy is widened to let it run."""
    report = "document.documentElement.dataset.result = JSON.stringify((() => {%s})())"
    page = re.sub("script-src '[^']*'", "script-src 'unsafe-inline'", page, count=1)
    path = tmp_path / "evaluated.html"
    path.write_text(page.replace("</body>", f"<script>{report % script}</script></body>"))
    found = re.search('data-result="([^"]*)"', in_browser(path, tmp_path, **options))
    assert found, "the script failed"
    return json.loads(html.unescape(found[1]))
