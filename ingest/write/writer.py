"""One output's rows, from scores to a committer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwh.ingest.kernels.layout import broken_logits
from tailwh.ingest.stages import Block, Columns, Measure, Scores
from tailwh.ingest.write import states, tables
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.spectra import tiers
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import to_table

Tables = dict[str, Columns]


class Piece(NamedTuple):
    """A range of a block's rows, with their keys and values."""

    block: Block
    start: int
    end: int
    keys: Columns
    values: Any
    scores: Scores


class Writer:
    def __init__(
        self, output: Output, measure: Measure, label: str, dtype: str, texts: tables.TokenTexts
    ) -> None:
        """`label` and `dtype` are the model's."""
        self._measure, self._kind, self._dtype, self._texts = measure, output.kind, dtype, texts
        self._label = output.label if output.oracle_run else label
        self._spelt: NDArray[np.int64] = np.empty(0, np.int64)  # ids whose texts are stored
        self.committer = Committer(output)

    def _columns(self, piece: Piece) -> Columns:
        columns = dict(zip(piece.values.column_names, piece.values.columns, strict=True))
        if self._kind in ("tokens", "pairs"):
            self._refuse(piece, columns["entropy"].is_null().to_numpy())
        return piece.keys | columns

    def _refuse(self, piece: Piece, broken: NDArray[np.bool_]) -> None:
        if broken.any():
            doc = piece.keys["doc"][broken.argmax()]
            raise broken_logits(self._label, self._dtype, f"in document {doc}")

    def _plain(self, piece: Piece) -> Tables:
        return {self._kind: self._columns(piece)}

    def _tokens(self, piece: Piece) -> Tables:
        columns = self._columns(piece) | tables.text_columns(*piece[:3])
        columns["token"] = self._texts(columns["token_id"])
        columns["top1_token"] = self._texts(columns["top1_id"].to_numpy())
        return {"tokens": columns}

    def _spectra(self, piece: Piece) -> Tables:
        columns = self._columns(piece)
        columns["tier"] = tiers(columns["doc"], columns["pos"])
        top_ids = pc.unique(pc.list_flatten(columns["top_ids"])).to_numpy().astype(np.int64)
        new = np.setdiff1d(top_ids, self._spelt)
        self._spelt = np.union1d(self._spelt, new)
        return {"spectra": columns, "vocabulary": {"token_id": new, "token": self._texts(new)}}

    def _boundaries(self, piece: Piece) -> Tables:
        columns = self._columns(piece)
        closings = piece.scores.result(self._measure.closings, piece.start, piece.end)
        return {"boundaries": columns | {"closing": tables.sparse(piece.keys["row"], closings)}}

    def _states(self, piece: Piece) -> Tables:
        self._refuse(piece, ~np.isfinite(piece.values).all(1))
        rows, ranges = states.quantise(piece.values, piece.start)
        return {"states": piece.keys | rows, "state_ranges": ranges}

    def add(
        self, block: Block, start: int, end: int, scores: Scores, marks: Mapping[str, Any]
    ) -> None:
        """The numbers from `start` to `end` may have no rows, as where documents are empty."""
        rows, values = scores.result(self._measure, start, end)
        made: Tables = {}
        if len(rows):
            piece = Piece(block, start, end, tables.keys(block, start, end), values, scores)
            made = getattr(self, f"_{self._kind}", self._plain)(piece)
        if self._kind == "tokens":
            made["documents"] = tables.document_columns(block, start, end)
        # As a part of the first commit, the head is verified and repaired.
        if self._kind == "states" and start == 0:
            made["head"] = states.head_columns(scores.heads[self._measure.models[0]])
        summary = tables.summary(block, start, end) | {"rows": len(rows)}
        summary |= scores.facts(self._measure) | dict(marks)
        self.committer.add({name: to_table(name, made[name]) for name in made}, summary)
