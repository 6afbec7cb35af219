"""One output's rows, from scores to a committer."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwh.ingest.kernels.layout import LAYOUTS, broken_logits
from tailwh.ingest.stages import Block
from tailwh.ingest.write import tables
from tailwh.ingest.write.committer import Committer
from tailwh.warehouse.storage.outputs import Output
from tailwh.warehouse.storage.parts import to_table


class Writer:
    def __init__(self, output: Output, label: str, dtype: str, texts: tables.TokenTexts) -> None:
        self._kind, self._label, self._dtype, self._texts = output.kind, label, dtype, texts
        self.committer = Committer(output)

    def _tables(self, block: Block, start: int, end: int, values: Any) -> dict[str, pa.Table]:
        layout, columns = LAYOUTS[self._kind], tables.keys(block, start, end)
        if (broken := np.isnan(values[:, layout.index["entropy"]])).any():
            doc = columns["doc"][broken.argmax()]
            raise broken_logits(self._label, self._dtype, f"in document {doc}")
        columns |= layout.to_columns(values)
        if self._kind != "tokens":
            return {self._kind: to_table(self._kind, columns)}
        columns |= tables.text_columns(block, start, end)
        columns["token"] = self._texts(columns["token_id"])
        columns["top1_token"] = self._texts(columns["top1_id"])
        documents = to_table("documents", tables.document_columns(block, start, end))
        return {"tokens": to_table("tokens", columns), "documents": documents}

    def add(self, block: Block, start: int, end: int, values: NDArray[Any], **facts: Any) -> None:
        summary = tables.summary(block, start, end) | facts
        self.committer.add(self._tables(block, start, end, values), summary)
