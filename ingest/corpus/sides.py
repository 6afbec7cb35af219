"""Minimal pairs: one source, read once for its good field and once for its bad one."""

from dataclasses import replace

from tailwh.ingest.corpus import layouts
from tailwh.ingest.corpus.documents import Corpus
from tailwh.ingest.corpus.options import CorpusLike, ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.warehouse.errors import Notify


def open_sides(
    given: CorpusLike, options: ReadOptions, good: str, bad: str, notify: Notify
) -> list[Corpus]:
    options = ReadOptions(**options.given()).with_templates()
    opened, sides = open_corpus(given, replace(options, text_field=good), notify), []
    for where, record in opened.source.records():
        first = opened.fields_of(where, record)
        for side, field in (("good", good), ("bad", bad)):
            first.require(field, f"--{side}-field")
            source = replace(opened.source, stem=f"{opened.source.stem}-{side}")
            reply = layouts.as_reply(first, field, options.prompt_fields)
            if options.prompt_template:  # its field is no option of the user's
                del reply["prompt_field"]
            own = replace(options, **reply)
            if own.text_field:
                layouts.notice_unread(first, field, own.prompt_fields, is_side=True)
            sides.append(Corpus(source, own, opened.notices))
        break
    return sides or [opened]
