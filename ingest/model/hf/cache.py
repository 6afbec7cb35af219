"""A key-value cache that is written in place. The one in transformers is copied at every token."""

import copy
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicLayer


class _ReservedLayer(DynamicLayer):  # type: ignore[misc]
    """Its keys and values are views of buffers that have room for the whole sample."""

    def __init__(self, filled: Any, rows: Tensor, room: int) -> None:
        self.__dict__.update(vars(filled))
        self._length: int = filled.keys.shape[2]
        self._buffers = []
        for states in (filled.keys, filled.values):  # (rows, heads, length, size)
            buffer = states.new_empty(
                len(rows), states.shape[1], self._length + room, states.shape[3]
            )
            buffer[:, :, : self._length] = states[rows.to(states.device)]
            self._buffers.append(buffer)
        self.keys, self.values = (buffer[:, :, : self._length] for buffer in self._buffers)

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        start, self._length = self._length, self._length + key_states.shape[2]
        for buffer, states in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:, :, start : self._length] = states
        self.keys, self.values = (buffer[:, :, : self._length] for buffer in self._buffers)
        return self.keys, self.values


def selected(layer: Any, rows: Tensor, room: int) -> Any:
    """Copies these rows of a cache's layer, to be extended by at most `room` tokens."""
    if type(layer) in (DynamicLayer, _ReservedLayer) and layer.get_seq_length():
        return _ReservedLayer(layer, rows, room)
    layer = copy.deepcopy(layer)  # a sliding window or a recurrent state, which stay small
    layer.reorder_cache(rows)
    return layer
