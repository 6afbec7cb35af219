"""The parameter `where`: which of the columns in a condition tell of the token that came."""

from tailwh.warehouse.columns import VIEWS
from tailwh.warehouse.sql.quoting import literal

_OF_A_DOCUMENT = ("run", "model", "corpus", "doc")
_OF_THE_OUTCOME = ("token_id", "token", "byte_end", "word_pos")

_ALL = [column.name for column in VIEWS["tokens"]]
_OF_A_TOKEN = [name for name in _ALL if name not in _OF_A_DOCUMENT]
# The control is compared with the gold token, so picking by it biases a test just as much.
_DRAWN = [name for name in _ALL if name in _OF_THE_OUTCOME or name.startswith(("gold_", "sample_"))]

MACROS = {
    "_token_columns()": literal(_OF_A_TOKEN),
    "_outcome_columns()": literal(_DRAWN),
}
