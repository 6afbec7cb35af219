"""What --engine-option sets, under the names of llama.cpp's own flags."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from tailwh.warehouse.errors import TailwhError, unknown

_CACHE_TYPES = ("f32", "f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
_CHOICES = {
    "cache_type_k": _CACHE_TYPES,
    "cache_type_v": _CACHE_TYPES,
    "flash_attn": ("auto", "on", "off"),
}


@dataclass(frozen=True)
class Settings:
    """All settings but `threads` change the numbers."""

    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    flash_attn: str = "auto"
    ubatch_size: int | None = None
    n_gpu_layers: int | None = None
    threads: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        known = [field.name.replace("_", "-") for field in fields(cls)]
        values: dict[str, Any] = {}
        for key, value in given.items():
            name, text = key.replace("-", "_"), str(value).lower()
            if key.replace("_", "-") not in known:
                raise unknown("--engine-option", key, known)
            if name in _CHOICES and text not in _CHOICES[name]:
                raise unknown(key, text, _CHOICES[name])
            least = int(name != "n_gpu_layers")
            if name not in _CHOICES and not (text.isdecimal() and least <= int(text) < 2**16):
                raise TailwhError(f"{key} must be a whole number from {least} up, not {value!r}.")
            values[name] = text if name in _CHOICES else int(text)
        return cls(**values)

    def for_reference(self) -> "Settings":
        """An oracle or a judge keeps the usual cache, so that a model's can be measured by it."""
        return replace(self, cache_type_k="f16", cache_type_v="f16")

    def identity(self) -> dict[str, Any]:
        kept = {k: v for k, v in asdict(self).items() if k != "threads" and v is not None}
        return {name.replace("_", "-"): value for name, value in kept.items()}
