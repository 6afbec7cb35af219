"""A spectrum is a distribution without its tokens' names: levels, and the tokens at each.

The head's tokens have a level each. The rest, the tail, fall into bins that are measured down from
the head's last token, and only the bins that hold a token are stored. A depth is a distance in nats
below some level: depths compress better than log-probabilities, and lose nothing.
"""

from typing import Any

from tailwh.warehouse.declaring import DOC, POS, Column

HEAD_TOKENS = 32
TOP_IDS = 10
BINS_PER_NAT = 4
# Tokens past either limit, over 127 nats down, share one last level: that of the least probable.
TAIL_BINS = 4096
TAIL_LEVELS = 512

# A position's priority, from 0 to 1, is the fraction of doc · DOC_STEP + pos · POS_STEP. The lowest
# are spread evenly over a run. Tier t has those under 8⁻ᵗ, in row groups of its own, so that a
# thinned query on a huge run reads little.
DOC_STEP, POS_STEP = 0.7320508075688772, 0.41421356237309515
TIERS = 5


def tiers(doc: Any, pos: Any) -> Any:
    priorities = (doc * DOC_STEP + pos * POS_STEP) % 1
    return sum(priorities < 8.0**-tier for tier in range(1, TIERS))


SPECTRA = [
    DOC,
    POS,
    Column(
        "logprobs",
        "FLOAT[]",
        f"Levels of log-probability, descending: one for each of the top {HEAD_TOKENS} tokens, "
        f"then one for each bin of 1/{BINS_PER_NAT} nat that holds a token",
        "list_concat(list_transform(head_depths, lambda depth: top_logprob - depth), "
        "list_transform(tail_depths, lambda depth: top_logprob - tail_offset - depth))",
    ),
    Column(
        "counts",
        "INTEGER[]",
        "How many tokens stand at each level; they sum to V",
        "list_concat(list_transform(head_depths, lambda depth: 1), tail_counts)",
    ),
    Column("top_ids", "INTEGER[]", f"The {TOP_IDS} most probable tokens; lower ids first on a tie"),
    Column("top_logprob", "FLOAT", "The first level", hidden=True),
    Column("head_depths", "FLOAT[]", "Each of the head's levels, below the first", hidden=True),
    Column(
        "tail_offset",
        "FLOAT",
        "The depth of the first bin's level, chosen so that the tail's mass is exact",
        hidden=True,
    ),
    Column("tail_depths", "FLOAT[]", "Each of the tail's levels, below that one", hidden=True),
    Column("tail_counts", "INTEGER[]", "The tokens at each of them", hidden=True),
    Column("tier", "UTINYINT", "How much thinning it outlasts", hidden=True, from_text=True),
]
