"""The file of an import, read whole, so that a broken record leaves no half-made run."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.corpus.fields import Fields
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.partitions import Partition, Totals
from tailwh.ingest.corpus.records import Source
from tailwh.ingest.corpus.sources import open_source
from tailwh.ingest.jobs.imports.lexicon import Lexicon
from tailwh.ingest.jobs.imports.names import PROMPT_VALUES, TEMPERED
from tailwh.ingest.jobs.imports.reading import OF_PROMPTS, Reading
from tailwh.ingest.jobs.imports.replies import FAILED, UNNAMED, plain
from tailwh.ingest.jobs.imports.request import PROMPT_FIELD, ImportRequest
from tailwh.ingest.types import Document
from tailwh.warehouse.errors import Notices, Notify, TailwhError
from tailwh.warehouse.hashing import digest

_ADVICE = {
    OF_PROMPTS: " To import those instead, add --logprobs-field prompt_logprobs.",
    UNNAMED: " Without the options, each choice is a document.",
}


class Rollouts(Corpus):
    """A document for each reply, with its log-probabilities."""

    def __init__(
        self, source: Source, options: ReadOptions, notices: Notices, request: ImportRequest
    ) -> None:
        super().__init__(source, options, notices)
        self.lexicon = Lexicon(request.tokenizer, request.trust_remote_code)
        reading = self._read(request, of_prompts=request.logprobs_field in PROMPT_VALUES)
        has_replies = any(d.ids is not None and len(d.ids) > 1 for d in self.documents)
        if reading.left_out[OF_PROMPTS] and not has_replies:  # the prompts were sent to be scored
            reading = self._read(request, of_prompts=True)
        self._sorted, self._is_verbatim = self.documents, reading.is_verbatim
        self._check(reading)
        self._identify(reading, request)
        self._tell(reading, request)

    def _settle(self) -> None:
        """Does nothing, since `Reading` finds each record's fields by itself."""

    def _read(self, request: ImportRequest, *, of_prompts: bool) -> Reading:
        reading = Reading(request, self.lexicon, of_prompts=of_prompts)
        self.documents: list[Document] = []
        for where, record in self.source.records():
            fields = Fields(where, record, "", self.notices)
            self.fields = self.fields or [str(name) for name in fields.rest if name]
            self.documents += reading.documents(fields)
        return reading

    def _check(self, reading: Reading) -> None:
        if not self.documents and (failed := reading.left_out[FAILED]):
            raise TailwhError(f"All {failed:,} requests of {self.label} failed.")
        if reading.without_prompt and reading.has_prompts:
            raise TailwhError(
                f"{reading.without_prompt[0]} lacks its prompt's ids, which other records have. "
                f"Save them as {PROMPT_FIELD!r}."
            )

    def _identify(self, reading: Reading, request: ImportRequest) -> None:
        """The options name the fields of a file that is read verbatim. Others need more said."""
        prompts = request.prompt_ids_field or PROMPT_FIELD
        named = {"ids_field": request.ids_field}
        named |= {"prompt_ids_field": prompts} if prompts in reading.used else {}
        named |= {"logprobs_field": request.logprobs_field}
        self.settings = named | self.settings
        if not reading.is_verbatim or not reading.used <= set(named.values()):
            self.settings["fields_read"] = sorted(reading.used)
        if request.mask_field:
            self.settings["mask_field"] = request.mask_field
        if reading.lacks_prompts:
            self.settings["lacks_prompts"] = True
        self.id = digest([self.source.content_id, self.settings])

    def _tell(self, reading: Reading, request: ImportRequest) -> None:
        for what, count in (+reading.left_out).items():
            self.notices(f"Left out, {what}: {count:,}.{_ADVICE.get(what, '')}")
        if reading.lacks_prompts:
            self.notices(
                f"{self.label} lacks its prompts, so no model can score these tokens again. Save "
                f"{PROMPT_FIELD!r} with each response, or the request's 'prompt' or 'messages'."
            )
        elif reading.without_prompt:
            self.notices(
                f"{self.label} has no {PROMPT_FIELD}, so the ids count as whole sequences, whose "
                "first token gets no row. If there was a prompt, name it with --prompt-ids-field."
            )
        if request.temperature is None and reading.used & {*TEMPERED, "completion_ids"}:
            self.notices(
                "SGLang, verl and TRL take their values after the temperature. These count as "
                "taken at 1. If they were drawn at another, import them with --temperature."
            )

    @cached_property
    def partitions(self) -> list[Partition]:
        """A file's cuts count records, so they serve only where each is one document."""
        if self._is_verbatim:
            return super().partitions
        return [Partition(Totals(), 1, self.source.records, self.documents.__len__)]

    def part(self, index: int) -> Corpus:
        edges = [*(partition.first_doc for partition in self.partitions), len(self.documents)]
        part = super().part(index)
        part._sorted = self.documents[edges[index] : edges[index + 1]]
        return part


def open_records(request: ImportRequest, notify: Notify) -> Rollouts:
    file: Any = request.file
    if isinstance(file, Mapping) or hasattr(file, "outputs") or hasattr(file, "model_dump"):
        file = [file]
    if isinstance(file, list | tuple | Iterator):
        file = list(map(plain, file))
    notices = Notices(notify)
    options = ReadOptions(ids_field=request.ids_field, logprobs_field=request.logprobs_field)
    return Rollouts(open_source(file, options, notices), options, notices, request)
