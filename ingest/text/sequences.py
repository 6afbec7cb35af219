"""Documents as token ids, with the intervals that get rows."""

from functools import cache, partial

import numpy as np

from tailwh.ingest.stages import Columns, Document, TokenSequence
from tailwh.ingest.text.spans import Text
from tailwh.ingest.text.tokenizer import Encoded, Tokenizer


def _prompt_tokens(prompt: str | None, encoded: Encoded) -> int:
    """A token that reaches into the text is scored, even if it starts in the prompt."""
    if not prompt or encoded.offsets is None:
        return 0
    in_text = np.flatnonzero(encoded.offsets[:, 1] > len(prompt))
    return int(in_text[0]) if len(in_text) else len(encoded.ids)


def _text_columns(
    tokenizer: Tokenizer, document: Document, encoded: Encoded, skipped: int, first_pos: int
) -> Columns:
    text, ids, offsets = Text(document.text), encoded.ids[skipped:], encoded.offsets
    if offsets is not None:
        offsets = np.maximum(offsets[skipped:] - len(document.prompt or ""), 0)
    columns = text.spans(tokenizer.bounds(text, ids, offsets), first_pos) | {"token_id": ids}
    return {name: values[first_pos:] for name, values in columns.items()}


def _sequence(
    tokenizer: Tokenizer, prefix: int, document: Document, encoded: Encoded
) -> TokenSequence:
    skipped = _prompt_tokens(document.prompt, encoded)
    ids = np.concatenate([np.zeros(prefix, np.int64), encoded.ids])
    first_pos = 0 if prefix + skipped else 1  # nothing predicts a sequence's first token
    first = prefix + skipped + first_pos
    columns = partial(_text_columns, tokenizer, document, encoded, skipped, first_pos)
    intervals = [(first, len(ids))] if first < len(ids) else []
    return TokenSequence(document, ids, intervals, first_pos, cache(columns))


def to_sequences(
    documents: list[Document], tokenizer: Tokenizer, prefix: int
) -> list[TokenSequence]:
    """`prefix` is how many places to leave for the model's start token."""
    texts = [(document.prompt or "") + document.text for document in documents]
    encodings = tokenizer.encode(texts, offsets=any(d.prompt for d in documents))
    return list(map(partial(_sequence, tokenizer, prefix), documents, encodings))
