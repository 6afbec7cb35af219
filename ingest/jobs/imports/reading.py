"""A reply as a document: its prompt, its ids, and a value for each id that gets a row."""

from collections import Counter
from typing import Any

import numpy as np

from tailwh.ingest.corpus.fields import Fields, no_such_field
from tailwh.ingest.corpus.ids import as_ids
from tailwh.ingest.jobs.imports import masks
from tailwh.ingest.jobs.imports.entries import Mask, ids_of, own_id, values_of
from tailwh.ingest.jobs.imports.lexicon import Lexicon
from tailwh.ingest.jobs.imports.names import (
    COMPLETIONS,
    PROMPT_COUNTS,
    PROMPT_VALUES,
    REPLY_COUNTS,
    names_for,
)
from tailwh.ingest.jobs.imports.replies import first_of, replies_of, value_of
from tailwh.ingest.jobs.imports.request import PROMPT_FIELD, ImportRequest
from tailwh.ingest.types import Document, Ints
from tailwh.warehouse.errors import TailwhError

OF_PROMPTS = "values of the prompts' tokens"
_NO_IDS = np.empty(0, np.int64)
_TEXTS = ["text", "content", "message.content", "message.reasoning_content"]
_ASK = (
    "Ask for them (vLLM: return_token_ids; SGLang: logprob_start_len=0), or save them as "
    f"{PROMPT_FIELD!r}."
)
_SAVE = (
    "Ask the engine for them (logprobs; SGLang: return_logprob; llama-server: n_probs). verl's "
    "rollout_data_dir and TRL's logged completions have only text: save the batch itself."
)


def _count(fields: Fields, names: list[str]) -> int | None:
    count = value_of(fields, *names)
    return count if isinstance(count, int) else None


class Reading:
    """Reads records one by one, and notes what the whole file has and lacks."""

    def __init__(self, request: ImportRequest, lexicon: Lexicon, *, of_prompts: bool) -> None:
        """With `of_prompts`, the prompts' own values are read in place of the replies'."""
        self._request, self._lexicon, self._of_prompts = request, lexicon, of_prompts
        self._names = names_for(request)
        self.left_out = Counter[str]()
        self.used = set[str]()  # the fields that held prompts, ids and values
        self.is_verbatim = True  # each record was one document, just as its fields have it
        self.has_prompts = False
        self.without_prompt: list[str] = []  # the places of such replies
        self.lacks_prompts = False  # though the engine had them

    def documents(self, record: Fields) -> list[Document]:
        responses = list(replies_of(record, self._names, self.left_out))
        self.is_verbatim &= responses == [[record]]
        documents: list[Document] = []
        for replies in responses:
            if self._of_prompts:
                documents += map(self._prompt_document, replies[:1])
                self.left_out["replies"] += len(replies)
                continue
            read = list(map(self._reply_document, replies))
            self._check_count(replies, [ids for _, ids in read])
            documents += [document for document, _ in read]
        return documents

    def _take(self, fields: Fields, name: str) -> list[Any]:
        self.used.add(name)
        return fields.take_list(name, "", "numbers")

    def _prompt(self, fields: Fields) -> Ints | None:
        """Gives the prompt's ids, or None if the record has none."""
        where, count = fields.where, _count(fields, PROMPT_COUNTS)
        name = first_of(fields, self._names.prompts)
        if name and (name != "prompts" or not isinstance(fields.peek(name), str)):
            return as_ids(self._take(fields, name), where, name)
        if self._request.prompt_ids_field:
            fields.require(self._request.prompt_ids_field, "--prompt-ids-field")
        for ids in self._possible_prompts(fields) if count else ():
            if len(ids) == count:
                self.is_verbatim = False
                return as_ids(ids, where, "prompt")
        if null := next(filter(fields.has, self._names.prompts[:2]), None):
            raise TailwhError(f"{where}: {null!r} is null, so it lacks its prompt's ids. {_ASK}")
        self.lacks_prompts |= bool(count)
        return None

    def _possible_prompts(self, fields: Fields) -> list[list[Any]]:
        """A candidate counts only if it is as long as the engine says that the prompt was."""
        found = []
        if isinstance(entries := value_of(fields, PROMPT_VALUES[1]), list):
            found.append(list(map(own_id, entries)))
        given = value_of(fields, "input_ids", "prompt", "messages", "input")
        if isinstance(given, list) and given and isinstance(given[0], int):
            found.append(given)
        elif isinstance(given, str | list):
            found += self._lexicon.encodings(given, value_of(fields, "tools"))
        return found

    def _entries(self, fields: Fields) -> tuple[str, list[Any]]:
        name = first_of(fields, self._names.values)
        if name == "logprobs" and isinstance(fields.peek(name), dict):  # as for a call of a tool
            name = None
        if name is None:
            asked = self._request.logprobs_field
            if first_of(fields, PROMPT_VALUES) or value_of(fields, "message.tool_calls"):
                self.left_out["replies without log-probabilities"] += 1
                return "", []
            if not fields.has(asked):
                raise no_such_field(
                    fields.where, asked, fields.rest, "--logprobs-field", " " + _SAVE
                )
            if (ids := first_of(fields, self._names.ids)) and not len(fields.peek(ids)):
                return asked, self._take(fields, asked)
            raise TailwhError(f"{fields.where} has no log-probabilities. {_SAVE}")
        entries = self._take(fields, name)
        if name == COMPLETIONS:
            tokens = value_of(fields, "logprobs.tokens") or ()
            if len(tokens) == len(entries):
                entries = [{"token": t, "logprob": v} for t, v in zip(tokens, entries, strict=True)]
            fields.take("logprobs", "")
        return name, entries

    def _ids(self, fields: Fields, entries: list[Any]) -> Ints:
        if name := first_of(fields, self._names.ids):
            return as_ids(self._take(fields, name), fields.where, name)
        if len(self._names.ids) == 1:
            fields.require(self._names.ids[0], "--ids-field")
        self.is_verbatim &= not entries
        return as_ids(ids_of(entries, self._lexicon, fields.where), fields.where, "id")

    def _with_unlisted(
        self, fields: Fields, ids: Ints, entries: list[Any]
    ) -> tuple[Ints, list[Any], Mask]:
        """llama-server lists no token that ends inside a character, but `tokens` has them all."""
        given = fields.rest.get("tokens") if "tokens_predicted" in fields.rest else None
        if isinstance(given, list) and len(given) > len(ids):
            every = as_ids(given, fields.where, "tokens")
            places = np.flatnonzero(self._lexicon.ends_characters(every))[: len(ids)]
            if np.array_equal(every[places], ids):
                by_place = dict(zip(places.tolist(), entries, strict=True))
                indices = np.arange(len(every))
                self.left_out["tokens for which the server lists no value"] += len(every) - len(ids)
                self.is_verbatim = False
                return every, list(map(by_place.get, indices.tolist())), np.isin(indices, places)
        return ids, entries, np.ones(len(ids), bool)

    def _reply_document(self, fields: Fields) -> tuple[Document, Ints | None]:
        """Gives the document, and any ids that the engine's count of the reply should cover."""
        name, entries = self._entries(fields)
        if not name:
            self._count_prompt_values(fields)
            return self._document(fields, _NO_IDS, _NO_IDS, [], np.ones(0, bool), ""), None
        is_echo = name == COMPLETIONS and len(entries) > 0 and _is_unscored(entries[0])
        if is_echo:  # the list begins with the prompt
            halves = (value_of(fields, *own) for own in (self._names.prompts, self._names.ids))
            given = [token for half in halves for token in half or ()][: len(entries)]
            if len(given) < len(entries):
                given = ids_of(entries, self._lexicon, fields.where)
            if own := first_of(fields, PROMPT_VALUES):
                fields.take(own, "")
            prompt, ids = None, as_ids(given, fields.where, "id")
        else:
            prompt, ids = self._prompt(fields), self._ids(fields, entries)
            self._count_prompt_values(fields)
            if prompt is None:
                self.without_prompt.append(fields.where)
            else:
                self.has_prompts = True
        if len(entries) != len(ids):
            raise TailwhError(
                f"{fields.where} has {len(ids):,} ids, but {len(entries):,} values in {name!r}."
            )
        ids, entries, listed = self._with_unlisted(fields, ids, entries)
        return self._document(fields, prompt, ids, entries, listed, name), None if is_echo else ids

    def _count_prompt_values(self, fields: Fields) -> None:
        if name := first_of(fields, PROMPT_VALUES):
            self.left_out[OF_PROMPTS] += max(0, len(fields.take_list(name, "", "numbers")) - 1)

    def _prompt_document(self, fields: Fields) -> Document:
        self.is_verbatim = False
        name = first_of(fields, PROMPT_VALUES)
        if name is None or (ids := self._prompt(fields)) is None:
            raise TailwhError(f"{fields.where} lacks its prompt's log-probabilities or ids. {_ASK}")
        entries = self._take(fields, name)
        if own := first_of(fields, self._names.values):
            fields.take(own, "")
        # SGLang's list may begin later than the prompt. Its first entry has no value either.
        start = len(ids) - len(entries) if name == PROMPT_VALUES[1] else 0
        if start < 0 or start + len(entries) != len(ids):
            raise TailwhError(
                f"{fields.where} has {len(ids):,} ids, but {len(entries):,} values in {name!r}."
            )
        prompt, listed = ids[:start] if start else None, np.ones(len(entries), bool)
        listed[:1] = not start
        return self._document(fields, prompt, ids[start:], entries, listed, name)

    def _document(
        self,
        fields: Fields,
        prompt: Ints | None,
        ids: Ints,
        entries: list[Any],
        listed: Mask,
        name: str,
    ) -> Document:
        """The document's values are NaN at the ids that are only context."""
        before = _NO_IDS if prompt is None else prompt
        if self._request.mask_field:
            fields.require(self._request.mask_field, "--mask-field")
        named = [own for own in self._names.masks if first_of(fields, [own])]
        real = masks.unpadded(fields, before, len(ids), self._lexicon if named else None)
        named = list(filter(fields.has, named))
        drawn = masks.drawn(fields, named, len(before), len(ids))
        before, kept = before[real[: len(before)]], real[len(before) :]
        self.left_out["tokens of padding"] += int((~real).sum())
        self.left_out["masked tokens"] += int((kept & ~drawn).sum())
        self.is_verbatim &= bool(real.all() and drawn.all())

        wanted, opening = drawn & kept & listed, np.flatnonzero(kept)[: int(not len(before))]
        opening = opening[wanted[opening]]  # nothing predicts it, and it gets no row
        wanted[opening] = False
        self.left_out["first tokens, which have no context"] += len(opening)
        has_rivals = first_of(fields, ["logprob_token_ids"])
        rivals = self._take(fields, has_rivals) if has_rivals else []
        values = values_of(entries, ids, wanted, rivals, fields.where, name)
        values[opening] = 0

        ids, values = ids[kept], values[kept]
        scored = np.flatnonzero(~np.isnan(values))
        start, end = (scored[0], scored[-1] + 1) if len(scored) else (0, 0)
        if prompt is not None or start:
            prompt = np.concatenate([before, ids[:start]])
        own = {"ids": ids[start:end], "prompt_ids": prompt, "logprobs": values[start:end]}
        return Document("", None, fields.meta(), fields.where, **own)  # type: ignore[arg-type]

    def _check_count(self, replies: list[Fields], listed: list[Ints | None]) -> None:
        """A token that is missing would shift the context of all that follow it."""
        known = [ids for ids in listed if ids is not None]
        count = _count(replies[0], REPLY_COUNTS) if known and len(known) == len(listed) else None
        if count is None or count == (total := sum(map(len, known))):
            return
        for fields, ids in zip(replies, known, strict=True):
            choices = value_of(fields, "choices", "outputs")
            if isinstance(choices, list) and len(choices) > 1:  # the count is not this choice's
                return
            if not self._lacks_only_its_end(fields, ids, is_alone=len(replies) == 1):
                raise TailwhError(
                    f"{fields.where}: the engine counted {count:,} tokens, but lists {total:,}. "
                    "Hidden reasoning is not listed, nor by llama-server a token that ends inside "
                    "a character. For all of those, ask its /completion with return_tokens."
                )
        self.left_out["closing tokens that the server does not list"] += max(0, count - total)

    def _lacks_only_its_end(self, fields: Fields, ids: Ints, *, is_alone: bool) -> bool:
        """Servers count an end token or a stop string, and may not list it."""
        own = ("", "choices.0.")
        reason = value_of(fields, *(f"{at}finish_reason" for at in own), "stop_type")
        details = ("usage.completion_tokens_details", "usage.output_tokens_details")
        has_reasoned = value_of(fields, *(f"{at}.reasoning_tokens" for at in details))
        if has_reasoned or (is_alone and reason in ("length", "limit")):
            return False
        texts = [value_of(fields, at + name) for at in own for name in _TEXTS]
        texts, spelt = [text for text in texts if isinstance(text, str)], self._lexicon.text_of(ids)
        return bool(texts) and all(text.strip() in spelt for text in texts)


def _is_unscored(entry: Any) -> bool:
    return (entry.get("logprob") if isinstance(entry, dict) else entry) is None
