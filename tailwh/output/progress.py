"""The progress bar of an ingest. Where none can be drawn, it is a line now and then."""

import datetime
import sys
import time
from importlib.util import find_spec
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from tailwh.output.terminal import inert, notice
from tailwh.warehouse.errors import Notices

_LOG_SECONDS = 30


class ProgressBar:
    """Shows a command's stage, progress and notices."""

    def __init__(self, *, visible: bool) -> None:
        console = Console(file=sys.stderr)
        can_draw = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
        live = visible and bool(can_draw)
        self._logs = visible and not live
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[figures]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not live,
        )
        self._task = self._bar.add_task("", total=None, figures="")
        self.notice = Notices(notice)
        self._began = self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def stage(self, description: str) -> None:
        self._bar.update(self._task, description=inert(description), completed=0, figures="")

    def progress(self, label: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        figures = f"{done:,}" + (f" of {total:,}" if total else "") + " tokens"
        if done:
            rate = done / (now - self._began)
            figures += f", {rate:,.0f} tokens/s"
            if total:
                figures += f", {datetime.timedelta(seconds=round((total - done) / rate))} left"
        else:
            self._began = now
        short = inert(label if len(label) <= 24 else label[:23] + "…")
        self._bar.update(
            self._task, description=short, completed=done, total=total, figures=figures
        )
        if self._logs and done and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            notice(f"{label}: {figures}")
