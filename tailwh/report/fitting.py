"""Measures a figure's text, and wraps it, thins it or moves it aside until it fits."""

import math
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from os.path import commonprefix
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Annotation, Text
from matplotlib.ticker import FixedLocator

from tailwh.warehouse.errors import Notify

_NAME_SHARE = 0.42  # of a panel's width, for the names beside its dots
_LEGEND_SHARE = 0.3  # of the figure's height
_BESIDE_DOTS, _TWO_LINES = 0.9, 0.3  # in inches, for a panel's axis and title, and for a name
_TAG_PLACES = [
    (4, 3, "left"),
    (4, -8, "left"),
    (-4, 3, "right"),
    (-4, -8, "right"),
    (0, 7, "center"),
    (0, -12, "center"),
]


def _measure(text: Text) -> Callable[[str], float]:
    """Returns a function that gives the width in pixels of a line in this text's font."""
    renderer, font = text.figure.canvas.get_renderer(), text.get_fontproperties()  # type: ignore[attr-defined]

    @cache
    def width(lines: str) -> float:
        sizes = (renderer.get_text_width_height_descent(s, font, False) for s in lines.split("\n"))
        return float(max(size[0] for size in sizes))

    return width


def _shortened(line: str, width: float, measure: Callable[[str], float]) -> str:
    """Cuts out the middle of a line, since names often differ at their ends."""
    kept, short = len(line), line
    while kept > 4 and measure(short) > width:
        kept -= 1
        short = f"{line[: kept // 2]}…{line[-(kept - kept // 2) :]}"
    return short


def _wrap(text: Text, whole: str, width: float, most_lines: int) -> None:
    measure, lines = _measure(text), list[str]()
    if not whole or measure(whole) <= width:
        text.set_text(whole)
        return
    for paragraph in whole.split("\n"):
        lines.append("")
        for word in paragraph.split(" "):
            joined = f"{lines[-1]} {word}".strip()
            if measure(joined) <= width or not lines[-1] or len(lines) >= most_lines:
                lines[-1] = joined
            else:
                lines.append(word)
    text.set_text("\n".join(_shortened(line, width, measure) for line in lines))


def fit_names(names: list[str], like: Text, width: float) -> list[str]:
    """Names that are too wide first lose the words that all of them begin or end with."""
    measure = _measure(like)
    if len(names) > 1 and max(map(measure, names)) > width:
        start = re.sub(r"[^-: /]*$", "", commonprefix(names))
        end = re.sub(r"^[^-: ]*", "", commonprefix([name[::-1] for name in names])[::-1])
        rests = [name.removeprefix(start).removesuffix(end) for name in names]
        names = rests if all(rests) else names
    return [_shortened(name, width, measure) for name in names]


def add_legend(
    figure: Figure, series: dict[str, Any], keys: dict[str, Any], notify: Notify
) -> None:
    """Adds a legend in as many columns as fit. `keys` explain the marks, and `series` are names."""
    room, like = figure.bbox.width - 8, Text(figure=figure)
    names = fit_names(list(series), like, 0.75 * room) if series else []
    labels, handles = (
        [*names, *(fit_names([key], like, 0.75 * room)[0] for key in keys)],
        [*series.values(), *keys.values()],
    )
    tight = {
        "columnspacing": 1,
        "handletextpad": 0.4,
        "handlelength": 1.4,
        "labelspacing": 0.25,
        "borderpad": 0.1,
    }
    for size in (like.get_fontsize(), 5.5):
        for columns in range(min(len(labels), 8), 0, -1):
            legend = figure.legend(
                handles, labels, loc="outside lower center", ncols=columns, fontsize=size, **tight
            )
            box = legend.get_window_extent()
            if box.width <= room or columns == 1:
                break
            legend.remove()
        if box.height <= _LEGEND_SHARE * figure.bbox.height or figure.get_figheight() > 3:
            return
        legend.remove()
    notify(f"The names of {len(series)} series do not fit. Choose runs, or a larger size.")


def _thin_ticks(axis: Any) -> None:
    """Leaves every second label, or every third, until none touch."""
    low, high = sorted(axis.get_view_interval())
    axis.get_majorticklabels()  # this brings the ticks up to date with the layout
    ticks = [
        t for t in axis.get_major_ticks() if low <= t.get_loc() <= high and t.label1.get_text()
    ]
    boxes = [tick.label1.get_window_extent().padded(2) for tick in ticks]
    if ticks and ticks[0].label1.get_rotation():
        return
    step = next(
        n
        for n in range(1, len(boxes) + 2)
        if not any(a.overlaps(b) for a, b in pairwise(boxes[::n]))
    )
    if step > 1:
        kept = [(tick.get_loc(), tick.label1.get_text()) for tick in ticks[::step]]
        axis.set_major_locator(FixedLocator([place for place, _ in kept]))
        axis.set_ticklabels([label for _, label in kept])


def _distance(box: Any, point: Any) -> float:
    x, y = point
    return math.hypot(max(box.x0 - x, 0, x - box.x1), max(box.y0 - y, 0, y - box.y1))


def _place_tags(axes: Any) -> int:
    """Puts each tag by its point, off the lines if it can. Returns how many found no room."""
    taken, dropped, inside = list[Any](), 0, axes.bbox
    lines = (line for line in axes.lines if line.get_linestyle() != "None")
    paths = [line.get_path().transformed(line.get_transform()) for line in lines]
    tags = [text for text in axes.texts if isinstance(text, Annotation)]
    points = [axes.transData.transform(tag.xy) for tag in tags]
    for tag, own in zip(tags, points, strict=True):
        free = []
        for x, y, align in _TAG_PLACES:
            tag.set(position=(x, y), ha=align)
            box = tag.get_window_extent()
            is_inside = inside.contains(*box.p0) and inside.contains(*box.p1)
            # A name is read as that of the nearest point.
            is_plain = _distance(box, own) <= min(_distance(box, point) for point in points) + 0.5
            if is_inside and is_plain and not box.count_overlaps(taken):
                crossed = sum(path.intersects_bbox(box, filled=False) for path in paths)
                free.append((crossed, (x, y), align, box))
        if free:
            _, position, align, box = min(free, key=lambda place: place[0])
            tag.set(position=position, ha=align)
            taken.append(box.padded(0.5))
        else:
            tag.remove()
            dropped += 1
    return dropped


def _missing_characters(figure: Figure) -> str:
    missing = []
    for text in (text for text in figure.findobj(Text) if text.get_visible()):
        paths = (findfont(FontProperties(family=[family])) for family in text.get_fontfamily())
        fonts = list(map(get_font, paths))
        own = (character for character in text.get_text() if character != "\n")
        missing += [c for c in own if not any(font.get_char_index(ord(c)) for font in fonts)]
    return "".join(dict.fromkeys(missing))


def _fit_dot_names(axes: Any, texts: list[Text], across: int) -> list[str]:
    """A pair of runs goes on two lines where there is room, so that both names can be read."""
    names, width = (
        [text.get_text() for text in texts],
        _NAME_SHARE * axes.figure.bbox.width / across,
    )
    height = axes.figure.get_figheight() / axes.get_gridspec().nrows - _BESIDE_DOTS
    are_pairs = all(" → " in name for name in names)
    if not are_pairs or height / len(names) < _TWO_LINES:
        return fit_names(names, texts[0], width)
    sides = zip(*(name.split(" → ", 1) for name in names), strict=True)
    firsts, seconds = (fit_names(list(own), texts[0], 0.9 * width) for own in sides)
    return [f"{first}\n→ {second}" for first, second in zip(firsts, seconds, strict=True)]


def _lay_out(figure: Figure) -> None:
    """Places the axes, without the cost of drawing them."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def fit(figure: Figure, across: int, notify: Notify) -> None:
    width, labels = figure.bbox.width, []
    for heading in figure.texts:
        _wrap(heading, heading.get_text(), width - 8, 4 if figure.get_figheight() > 3 else 2)
    for axes in figure.axes:
        labels.append([(t, t.get_text()) for t in (axes.title, axes.xaxis.label, axes.yaxis.label)])
        if axes.get_gid() == "dots" and (names := axes.get_yticklabels()):
            axes.set_yticks(axes.get_yticks(), _fit_dot_names(axes, names, across))
    _lay_out(figure)
    for _ in range(2):  # wrapping a label changes the room that the others have
        before = [text.get_text() for own in labels for text, _ in own]
        for axes, own in zip(figure.axes, labels, strict=True):
            rooms = axes.bbox.width, axes.bbox.width, axes.bbox.height
            for (text, whole), room in zip(own, rooms, strict=True):
                _wrap(text, whole, 0.96 * room, 3)
        if before == [text.get_text() for own in labels for text, _ in own]:
            break
        _lay_out(figure)
    for axes in figure.axes:
        _thin_ticks(axes.xaxis)
        if axes.get_gid() != "dots":
            _thin_ticks(axes.yaxis)
    if dropped := sum(map(_place_tags, figure.axes)):
        notify(f"{dropped} points have no room for their names. A larger size shows them.")
    if characters := _missing_characters(figure)[:20]:
        notify(
            f"The picture's font lacks {characters}, so those show as boxes. Choose other labels, "
            "or set font.family in a matplotlibrc."
        )
