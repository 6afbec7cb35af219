"""Which of a record's choices are right.

An answer such as 2 or B can name a choice in several ways. A file uses one of them throughout, so
its other records settle most doubts, and what they cannot settle is refused.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from tailwh.ingest.corpus.choices import Listed, are_flags, letter, read_choices, unpacked
from tailwh.ingest.corpus.fields import Fields, is_null
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.warehouse.errors import TailwhError, first_line

Right = frozenset[int]


class _Answer(NamedTuple):
    """One record's answer, and the choices that it names under each reading that fits."""

    where: str
    value: Any
    choices: int
    readings: dict[str, Right]


def _spelt(value: Any) -> str:
    is_whole = isinstance(value, float) and value.is_integer()  # pandas, beside a missing value
    return str(int(value) if is_whole else value).strip()


def _named(items: list[Any], names: Iterable[str], fold: Callable[[str], str] = str) -> Right:
    """Gives the choices with these names, or none unless every item names one."""
    wanted, folded = {fold(_spelt(item)) for item in items}, [fold(n.strip()) for n in names]
    if not wanted <= set(folded):
        return frozenset()
    return frozenset(number for number, name in enumerate(folded) if name in wanted)


def _flagged(flags: list[Any] | None, choices: int) -> Right:
    if flags is None or len(flags) != choices or not are_flags(flags):
        return frozenset()
    return frozenset(number for number, flag in enumerate(flags) if flag)


def _bare_letter(text: str) -> str:
    return text.strip("().").upper()


def _readings(value: Any, listed: Listed, name: str) -> dict[str, Right]:
    numbers, given = range(len(listed.texts)), unpacked(value, name)
    if is_null(given) or (isinstance(given, str) and not given.strip()):
        return {}
    items = given if isinstance(given, list) else [given]
    # A list of numbers names each choice once, which tells most lists of flags from one.
    once = items if len({*map(_spelt, items)}) == len(items) else []
    found = {
        "number": _named(once, map(str, numbers)),
        "number-from-1": _named(once, (str(number + 1) for number in numbers)),
        "letter": _named(once, map(letter, numbers), _bare_letter),
        "label": _named(once, listed.labels or []),
        # A cell such as [1, 2] may also be the very text of a choice.
        "text": _named(items, listed.texts) or _named([value], listed.texts),
        "flags": _flagged(given if isinstance(given, list) else None, len(numbers)),
    }
    return {reading: right for reading, right in found.items() if right}


def _answer(fields: Fields, options: ReadOptions, line: str | None) -> _Answer:
    listed, name = read_choices(fields, options.choices_fields), options.answer_field or ""
    value = line if options.answer_file else fields.peek(name, "--answer-field")
    choices = len(listed.texts)
    if options.choices_fields == [name] or isinstance(unpacked(value, ""), Mapping):
        flags = read_choices(fields, [name]).flags
        readings = {"flags": right} if (right := _flagged(flags, choices)) else {}
        return _Answer(fields.where, value, choices, readings)
    readings = _readings(value, listed, name)
    if listed.flags is not None and "flags" in readings and unpacked(value, "") == listed.flags:
        readings = {"flags": readings["flags"]}  # they stand beside the choices
    if options.answer_as:
        readings = {key: right for key, right in readings.items() if key == options.answer_as}
    else:
        readings.pop("number-from-1", None)
    return _Answer(fields.where, value, choices, readings)


def _settled(answer: _Answer, usual: set[str]) -> Right:
    """`usual` are the readings that fit the most answers of its type."""
    readings = {key: right for key, right in answer.readings.items() if key in usual}
    # Digits could be a number or a choice's own text, so only the usual reading counts for them.
    if not readings and not _spelt(answer.value).isdecimal():
        readings = answer.readings
    if "label" in readings and isinstance(answer.value, str):
        return readings["label"]
    said = f"{answer.where}: the right answer {str(answer.value)[:60]!r}"
    if not readings:
        raise TailwhError(
            f"{said} matches none of its {answer.choices} choices.\nAn answer is a choice's number "
            "from 0, its letter, its label or its text. If this file counts from 1, pass "
            "--answer-as number-from-1."
        )
    if len(set(readings.values())) > 1:
        ways = " or ".join(
            f"as {key} (choice {', '.join(map(str, sorted(right)))})"
            for key, right in readings.items()
        )
        raise TailwhError(
            f"{said} is ambiguous. It could be read {ways}.\n"
            f"Say which with --answer-as, such as --answer-as {next(iter(readings))}."
        )
    return next(iter(readings.values()))


def _lines(path: str) -> list[str]:
    try:
        return Path(path).expanduser().read_text("utf-8-sig").rstrip().splitlines()
    except (OSError, ValueError) as error:
        raise TailwhError(f"Cannot read --answer-file {path}: {first_line(error)}") from None


def _answers(table: Iterable[Fields], options: ReadOptions) -> Iterator[_Answer]:
    lines = _lines(options.answer_file) if options.answer_file else []
    for fields, line in zip_longest(table, lines):
        if options.answer_file and (fields is None or line is None):
            raise TailwhError(
                f"{options.answer_file} has {len(lines):,} lines, but the corpus has "
                f"{'more' if fields else 'fewer'} records. It needs one line for each."
            )
        answer = _answer(fields, options, line)
        if options.answer_file:
            answer = answer._replace(where=f"{answer.where}, answered in {options.answer_file}")
        yield answer


def right_choices(table: Iterable[Fields], options: ReadOptions) -> list[Right]:
    """Gives the right choices of all records, so that a doubt stops an ingest before it starts."""
    answers = list(_answers(table, options))
    fits: dict[type, Counter[str]] = defaultdict(Counter)
    for answer in answers:
        fits[type(answer.value)].update(answer.readings.keys())
    usual = {
        kind: {reading for reading, count in counts.items() if count == max(counts.values())}
        for kind, counts in fits.items()
    }
    return [_settled(answer, usual[type(answer.value)]) for answer in answers]
