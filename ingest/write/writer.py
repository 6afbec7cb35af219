"""One output's rows, from a span and its scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwh.ingest.kernels.layout import broken_logits
from tailwh.ingest.types import Columns, Measure, Scores
from tailwh.ingest.write import states, tables
from tailwh.ingest.write.committer import Rows
from tailwh.ingest.write.tables import Span
from tailwh.warehouse.kinds import STORED
from tailwh.warehouse.spectra import tiers
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import to_table

Tables = dict[str, Columns]


class Writer:
    """Lays values out as the tables of its output's kind, and refuses those of broken logits."""

    def __init__(
        self,
        output: Output,
        measure: Measure,
        label: str,
        dtype: str,
        texts: tables.TokenTexts = pa.array,
        marks: Mapping[str, Any] | None = None,
        spellings: Sequence[bytes] = (),
    ) -> None:
        """`label` and `dtype` name the model in an error. `marks` go into every commit."""
        self._output, self._measure, self._kind = output, measure, output.kind
        self._label, self._dtype, self._texts, self._marks = label, dtype, texts, dict(marks or {})
        self._spelt: NDArray[np.int64] = np.empty(0, np.int64)  # ids whose texts are stored
        self._spellings = spellings

    def rows(self, span: Span, scores: Scores) -> Rows:
        """The span may have no rows, as where documents are empty. It is committed all the same."""
        made: Tables = {}
        if len(span.keys["doc"]):
            made = getattr(self, f"_{self._kind}", self._plain)(span, scores)
        if self._kind == "tokens" and span.block:
            made["documents"] = tables.document_columns(span.block, span.start, span.end)
        # As a part of the first commit, the head is verified and repaired.
        if self._kind == "states" and span.start == 0:
            made["head"] = states.head_columns(scores.heads[self._measure.models[0]])
        arrow = {n: pa.table(made[n]) if self._output.view else to_table(n, made[n]) for n in made}
        summary = span.summary() | scores.facts(self._measure) | self._marks
        if "tokens" in arrow:
            summary["impossible"] = int(np.isinf(arrow["tokens"]["gold_logprob"].to_numpy()).sum())
        return Rows(self._output, arrow, summary)

    def _columns(self, span: Span, scores: Scores) -> Columns:
        table = scores.result(self._measure, span.start, span.end).values
        if self._kind in ("tokens", "pairs") and "entropy" in table.column_names:
            self._refuse(span, table["entropy"].is_null().to_numpy())
        return span.keys | dict(zip(table.column_names, table.columns, strict=True))

    def _refuse(self, span: Span, broken: NDArray[np.bool_]) -> None:
        if broken.any():
            doc = span.keys["doc"][broken.argmax()]
            raise broken_logits(self._label, self._dtype, f"in document {doc}")

    def _plain(self, span: Span, scores: Scores) -> Tables:
        return {self._kind: self._columns(span, scores)}

    def _tokens(self, span: Span, scores: Scores) -> Tables:
        assert span.block
        columns = self._columns(span, scores) | tables.text_columns(span.block, *span[:2])
        columns["token"] = self._texts(columns["token_id"])
        if "top1_id" not in columns:  # imported, with no distribution
            nulls = pa.nulls(len(columns["doc"]))
            return {"tokens": {column.name: nulls for column in STORED["tokens"]} | columns}
        columns["top1_token"] = self._texts(columns["top1_id"].to_numpy())
        return {"tokens": columns}

    def _spectra(self, span: Span, scores: Scores) -> Tables:
        columns = self._columns(span, scores)
        columns["tier"] = tiers(columns["doc"], columns["pos"])
        top_ids = pc.unique(pc.list_flatten(columns["top_ids"])).to_numpy().astype(np.int64)
        new = np.setdiff1d(top_ids, self._spelt)
        self._spelt = np.union1d(self._spelt, new)
        texts = self._texts(new)
        # A part of a character has no text of its own, so its bytes are kept.
        broken = pc.match_substring(texts, "\N{REPLACEMENT CHARACTER}").to_pylist()
        data = [self._spellings[n] if is_so else None for n, is_so in zip(new, broken, strict=True)]
        return {"spectra": columns, "vocabulary": {"token_id": new, "token": texts, "bytes": data}}

    def _boundaries(self, span: Span, scores: Scores) -> Tables:
        closings = scores.result(self._measure.column("closing"), span.start, span.end)
        closing = tables.sparse(span.keys["row"], closings)
        return {"boundaries": self._columns(span, scores) | {"closing": closing}}

    def _states(self, span: Span, scores: Scores) -> Tables:
        values = scores.result(self._measure, span.start, span.end).values
        self._refuse(span, ~np.isfinite(values).all(1))
        rows, ranges = states.quantise(values, span.start)
        return {"states": span.keys | rows, "state_ranges": ranges}

    def _derived(self, span: Span, scores: Scores) -> Tables:
        columns = dict(span.keys)
        for name in self._output.manifest["columns"]:
            columns[name] = scores.result(self._measure.column(name), span.start, span.end).values
        return {"derived": columns}
