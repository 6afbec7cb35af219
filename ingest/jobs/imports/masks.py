"""A trainer's masks: which ids are padding, and which are context that the model did not draw."""

import numpy as np

from tailwh.ingest.corpus.fields import Fields
from tailwh.ingest.jobs.imports.entries import Mask
from tailwh.ingest.jobs.imports.lexicon import Lexicon
from tailwh.ingest.jobs.imports.replies import first_of
from tailwh.ingest.types import Ints
from tailwh.warehouse.errors import TailwhError


def _read(fields: Fields, name: str, *sizes: int) -> Mask:
    """A mask that masks nothing stays in the metadata, like any other field."""
    items = fields.as_list(fields.peek(name, "--mask-field"), name, "zeros and ones")
    if len(items) not in sizes or not all(np.isscalar(i) and i in (0, 1) for i in items):
        raise TailwhError(
            f"{fields.where}: {name!r} must have a 0 or 1 for each of {sizes[0]:,} ids. "
            f"It has {len(items):,} items."
        )
    if not all(items):
        fields.take(name, "--mask-field")
    return np.array(items, bool)


def drawn(fields: Fields, names: list[str], prompt: int, reply: int) -> Mask:
    """Says for each id of the reply whether every mask has a 1 there."""
    found = np.ones(reply, bool)
    for name in names:
        mask = _read(fields, name, reply, prompt + reply)
        found &= mask[len(mask) - reply :]
    return found


def _unmarked_padding(prompt: Ints, lexicon: Lexicon, where: str) -> int:
    """Trainers pad with the end token where the tokenizer has no other."""
    tokenizer = lexicon.original
    pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    count = int(np.argmin(np.append(prompt == pad, False)))
    if pad != tokenizer.bos_token_id:
        return count
    if count > 1:
        raise TailwhError(
            f"{where}: its prompt begins with {count} times the id {pad}, which is both padding "
            "and the start token. Save 'attention_mask' or 'prompt_mask' with it."
        )
    return 0


def unpadded(fields: Fields, prompt: Ints, reply: int, lexicon: Lexicon | None) -> Mask:
    """Marks the ids that are not padding, in the prompt and then the reply.

    With a lexicon, left padding needs no mask.
    """
    size = len(prompt)
    found, is_marked = np.ones(size + reply, bool), False
    if first_of(fields, ["attention_mask"]):
        mask = _read(fields, "attention_mask", size + reply, size, reply)
        is_marked = len(mask) in (size + reply, size)
        start = 0 if is_marked else size
        found[start : start + len(mask)] = mask
    if size and first_of(fields, ["prompt_mask"]):
        found[:size] &= _read(fields, "prompt_mask", size)
    elif lexicon and not is_marked:
        found[: _unmarked_padding(prompt, lexicon, fields.where)] = False
    return found
