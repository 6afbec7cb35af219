"""Sorts points into series and panels. A run has the same colour in every picture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tailwh.output.terminal import inert
from tailwh.report.charts import Panel, Row
from tailwh.report.quantities import in_words

# Okabe and Ito's palette less its yellow, then three of Paul Tol's.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_COLOURS += ["#882255", "#999933", "#332288"]
_BASELINE_COLOUR = "#8a8a8a"
_MARKERS = "osD^vP<X>"
_MOST_FACETS = 48
_OWNERS = ("run", "oracle_run", "run_a", "run_b")


@dataclass
class Series:
    """Holds points that are drawn alike."""

    label: str
    colour: str
    marker: str
    points: list[Row]
    is_baseline: bool = False


@dataclass
class Runs:
    """Decides the colour and the shown name of each run."""

    order: list[str]  # by age, so that a new run never changes an old one's colour
    labels: Mapping[str, str]

    def name(self, run: Any) -> str:
        return self.labels.get(run, str(run))


def plain(text: Any) -> str:
    return inert(str(text))[:160].replace("$", r"\$")


def _is_split(points: list[Row]) -> bool:
    return any(point["row"].get("subset") is not None for point in points)


def _subset(point: Row) -> str:
    subset = point["row"].get("subset")
    return "(no value)" if subset is None else str(subset)


def _owner(point: Row) -> tuple[Any, ...]:
    return tuple(point["row"].get(name) for name in _OWNERS)


def _add_facet(points: list[Row], titles: list[str]) -> bool:
    joined = [", ".join(filter(None, [p["title"], t])) for p, t in zip(points, titles, strict=True)]
    if len(set(joined)) > _MOST_FACETS:
        return False
    for point, title in zip(points, joined, strict=True):
        point["title"] = title
    return True


def assign_facets(panel: Panel, points: list[Row], runs: Runs, together: str | None) -> None:
    """Gives each point a `title`. Series that would hide each other go to panels of their own."""
    for point in points:
        facet = "" if point.get("facet") is None else point["facet"]
        words = in_words(str(facet)) if panel.facet == "metric" else str(facet)
        point["title"] = runs.name(facet) if facet in runs.order else words
        point["facet_name"] = str(facet)
    experiments = {(point["title"], point["row"].get("experiment")) for point in points}
    if len(experiments) > len(dict(experiments)):
        _add_facet(points, [str(point["row"].get("experiment")) for point in points])
    owners = set(map(_owner, points))
    if panel.series:
        owned = {(_owner(point), point["title"], point["series"]) for point in points}
        if len(owners) > 1 and len(owned) > len({member[:2] for member in owned}):
            _add_facet(points, [runs.name(point["row"].get("run")) for point in points])
    if together == "run" and panel.x and not panel.series and _is_split(points):
        names = [": ".join(map(runs.name, filter(None, _owner(point)))) for point in points]
        if _add_facet(points, names):
            for point in points:  # the title names the run, which leaves the subset to the legend
                point["row"] = {k: v for k, v in point["row"].items() if k not in _OWNERS}
            return
    crowded = panel.series or (panel.x and len(owners) > 1)
    if crowded and _is_split(points) and _add_facet(points, list(map(_subset, points))):
        for point in points:
            point["row"] = point["row"] | {"subset": None}


def _by_value(panel: Panel, points: list[Row], runs: Runs) -> list[Series]:
    grouped: dict[str, list[Row]] = {}
    split = _is_split(points)
    for point in points:
        name = runs.name(point["series"]) + (f": {_subset(point)}" if split else "")
        grouped.setdefault(name, []).append(point)
    series, coloured = [], 0
    for name, members in grouped.items():
        if name == panel.baseline:
            series.append(Series(plain(name), _BASELINE_COLOUR, "o", members, is_baseline=True))
            continue
        colour, marker = _COLOURS[coloured % len(_COLOURS)], _MARKERS[coloured % len(_MARKERS)]
        series.append(Series(plain(name), colour, marker, members))
        coloured += 1
    return series


def _by_run(points: list[Row], runs: Runs, together: str | None) -> list[Series]:
    pairs = {(p["row"].get("run"), p["row"].get("oracle_run")) for p in points}
    several_oracles, split = len(pairs) > len(dict(pairs)), _is_split(points)
    grouped: dict[tuple[str, str | None, str | None], list[Row]] = {}
    for point in points:
        row = point["row"]
        run = row.get("run") or row.get("run_b", "all")
        other = row.get("run_a") or (row["oracle_run"] if several_oracles else None)
        grouped.setdefault((run, other, _subset(point) if split else None), []).append(point)
    if by_subset := split and together == "subset":
        subsets = [key[2] for key in grouped]
        grouped = dict(sorted(grouped.items(), key=lambda item: subsets.index(item[0][2])))
    kinds = list(dict.fromkeys(key[1:] for key in grouped))
    one_run = len({run for run, _, _ in grouped}) == 1 and len(grouped) > 1
    series = []
    for number, ((run, other, subset), members) in enumerate(grouped.items()):
        place = runs.order.index(run) if run in runs.order else number
        label = runs.name(run)
        if "run_a" in members[0]["row"]:
            label = f"{runs.name(other)} → {label}"
        elif other:
            label = f"{label}: {runs.name(other)}"
        if split and one_run and not other:
            label = str(subset)
        elif split:
            label = f"{subset}: {label}" if by_subset else f"{label}: {subset}"
        colour = _COLOURS[(number if one_run else place) % len(_COLOURS)]
        shape = kinds.index((other, subset)) if split else number if other else place
        series.append(Series(plain(label), colour, _MARKERS[shape % len(_MARKERS)], members))
    return series


def group(panel: Panel, points: list[Row], runs: Runs, together: str | None) -> list[Series]:
    return _by_value(panel, points, runs) if panel.series else _by_run(points, runs, together)
