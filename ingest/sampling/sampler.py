"""A sampler as it is asked for: a chain of steps. It is checked before torch is imported."""

import inspect
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.hashing import digest


class _Value(NamedTuple):
    """The values that a step takes."""

    must_be: str
    holds: Callable[[float], bool]
    usual: float
    required: bool = True


_OPEN = ("above 0 and under 1", lambda value: 0 < value < 1)
_SHARE = ("above 0 and at most 1", lambda value: 0 < value <= 1)
_CLOSED = ("from 0 to 1", lambda value: 0 <= value <= 1)
_LONGEST_LIST = 2**18  # of a processor's setting that its label shows: a large vocabulary
_SPLIT = _Value(*_OPEN, 1e-3, required=False)

# None for a step that takes no value.
STEPS: dict[str, _Value | None] = {
    "pure": None,
    "greedy": None,
    "temperature": _Value("from 1e-6 to 1e6 (for 0, use greedy)", lambda t: 1e-6 <= t <= 1e6, 0.7),
    "top_k": _Value("a whole number from 1 up", lambda k: k >= 1 and k.is_integer(), 50),
    "top_p": _Value(*_SHARE, 0.9),
    "epsilon": _Value(*_OPEN, 0.0006),
    "eta": _Value(*_OPEN, 0.002),
    "typical": _Value(*_SHARE, 0.9),
    "min_p": _Value(*_CLOSED, 0.05),
    "top_n_sigma": _Value("a number from 0 up", lambda n: 0 <= n < math.inf, 1),
    "top_a": _Value(*_CLOSED, 0.2),
    "p_less": None,
    "top_h": _Value(*_SHARE, 0.4),
    "basis_aware": _Value(*_OPEN, 0.002, required=False),
    "oracle_mass": _SPLIT,
    "oracle_tail": _SPLIT,
    "oracle_head": _SPLIT,
    "oracle": None,
}


class Step(NamedTuple):
    """One change to a distribution, such as top_p=0.9."""

    name: str
    value: float | None
    label: str
    processor: Any = None  # a transformers LogitsProcessor


@dataclass(frozen=True)
class Sampler:
    """A sampler is a chain of steps that are applied from left to right."""

    steps: tuple[Step, ...]
    identity: tuple[str, ...]  # the same for two spellings of one chain

    @property
    def label(self) -> str:
        return ",".join(step.label for step in self.steps)

    @property
    def stem(self) -> str:
        """Gives the sampler's part of a run's name."""
        return (
            re.sub(r"\(\)|\)", "", self.label).replace("(", "-").replace(" ", "-").replace("#", "")
        )

    def marked_label(self, variant: str | None) -> str:
        """Gives a label with a mark, for processors whose settings do not tell them apart."""
        head, _, tail = self.label.rpartition(")")
        mark = "#" + digest([self.identity, variant])[:4]
        return f"{head}{' ' * (not head.endswith('('))}{mark}){tail}" if head else self.label

    def runs_users_code(self) -> bool:
        from tailwh.ingest.fingerprint import Describer

        describe = Describer()
        describe([step.processor for step in self.steps])
        return describe.met_code

    def only_processors(self) -> "Sampler":
        return replace(self, steps=tuple(s for s in self.steps if s.processor is not None))

    @property
    def needs_oracle(self) -> bool:
        return any(s.name.startswith("oracle") and s.processor is None for s in self.steps)


def _parse_step(text: str, whole: str) -> Step:
    name, equals, typed = (part.strip() for part in text.partition("="))
    name = name.lower().replace("-", "_")
    if not name:
        raise TailwhError(
            f"The sampler {whole!r} has an empty step. Try temperature=0.7,top_p=0.9."
        )
    if name not in STEPS:
        raise unknown("sampler", name, STEPS)
    if (expected := STEPS[name]) is None:
        if equals:
            raise TailwhError(f"The sampler {name} takes no value, so leave out ={typed}.")
        return Step(name, None, name)
    if not typed:
        if equals or expected.required:
            raise TailwhError(f"The sampler {name} needs a value, such as {name}={expected.usual}.")
        typed = str(expected.usual)
    try:
        value = float(typed)
    except ValueError:
        value = math.nan
    if not expected.holds(value):
        raise TailwhError(f"The sampler's {name} must be {expected.must_be}, not {typed!r}.")
    return Step(name, value, f"{name}={typed}")


def _is_chain(given: Any) -> bool:
    """A LogitsProcessorList is a list that can be called."""
    return isinstance(given, list) and callable(given)


def _settings(processor: Any) -> dict[str, Any]:
    """Gives the settings that a processor was made with, less its class's defaults."""
    if isinstance(processor, partial):
        return processor.keywords
    if inspect.isfunction(processor):
        parameters = inspect.signature(processor).parameters.values()
        defaults = {p.name: p.default for p in parameters}
        return dict(inspect.getclosurevars(processor).nonlocals) | defaults
    taken = inspect.signature(type(processor).__init__).parameters
    attributes = getattr(processor, "__dict__", {})
    held = {k: v for k, v in attributes.items() if not k.startswith("_")}
    given = {k.lstrip("_"): v for k, v in attributes.items() if k.lstrip("_") in taken} or held
    usual = {name: _shown(parameter.default) for name, parameter in taken.items()}
    return {
        name: value
        for name, value in given.items()
        if _shown(value) != usual.get(name)
        and not (name in taken and isinstance(value, Real) and taken[name].default == value)
    }


def _shown(value: Any) -> str | None:
    """Shows a number, a word, or a few of those, as in 6+7. Any other list is shown by its hash."""
    if hasattr(value, "tolist") and math.prod(getattr(value, "shape", ())) <= _LONGEST_LIST:
        value = value.tolist()
    if isinstance(value, Real | str):
        return str(value) if re.fullmatch(r"[\w.+-]{1,24}", str(value)) else None
    if isinstance(value, set | frozenset):
        value = sorted(value, key=lambda item: (len(str(item)), str(item)))
    if not isinstance(value, list | tuple) or not value:
        return None
    if not all(isinstance(item, Real | str) for item in value):
        return None
    return _shown("+".join(map(str, value))) or "#" + digest(list(map(str, value)))[:4]


def _label(name: str, processor: Any) -> str:
    """The brackets keep it from passing for a built-in step, which analyses know by name."""
    settings = ((key, _shown(value)) for key, value in _settings(processor).items())
    shown = (f"{key}={text}" for key, text in settings if text)
    return f"{name}({' '.join(islice(shown, 4))})"


def _steps(given: Any) -> Iterator[Step]:
    if isinstance(given, str):
        yield from (_parse_step(text, given) for text in given.split(","))
    elif _is_chain(given):
        for part in given or ["pure"]:
            yield from _steps(part)
    elif callable(given) and not isinstance(given, type):
        named = given.func if isinstance(given, partial) else given
        name = getattr(named, "__name__", type(named).__name__).strip("<>")
        yield Step(name, None, _label(name, given), given)
    else:
        raise TailwhError(
            f"A sampler is text such as 'top_p=0.9', or a LogitsProcessor, not {given!r:.60}. "
            "Chain processors in a LogitsProcessorList."
        )


def _identity(step: Step) -> str:
    if step.processor is None:
        return f"{step.name}={step.value}"
    from tailwh.ingest.fingerprint import fingerprint

    return fingerprint(step.processor, "The logits processor")


def parse_sampler(given: Any) -> Sampler:
    steps = tuple(_steps(given))
    return Sampler(steps, tuple(map(_identity, steps)))


def parse_samplers(given: Any) -> list[Sampler]:
    """Takes one sampler, or a list of them."""
    several = isinstance(given, list | tuple) and not _is_chain(given)
    return [parse_sampler(one) for one in (given if several else [given])]
