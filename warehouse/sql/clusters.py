"""What a row's cluster is. Every interval treats each cluster as one independent observation.

docs/theory.md gives the reasons for these numbers.
"""

from tailwh.warehouse.storage.outputs import Output

FEWEST_PROMPTS = 20
MOST_CLUSTERS = 2**14

# `prompt` is a document's prompt_id, and `prompts` counts those in the rows that an estimate rests
# on. The samples of one prompt stay together, unless it is alone. A block has 512 positions.
CLUSTER = f"""_cluster(prompt, doc, pos, prompts) AS CASE
    WHEN prompts >= {FEWEST_PROMPTS} THEN prompt & {MOST_CLUSTERS - 1}
    WHEN prompts > 1 THEN (prompt << 24) + (pos >> 9)
    ELSE (doc << 24) + (pos >> 9)
END"""


def prompts_of(output: Output, samples: int) -> int | None:
    """Counts an output's prompts with rows, as far as it matters: one, a few, or enough.

    Gives None where the ledger cannot tell, so that the rows must be counted.
    """
    scored = output.ledger.total("scored_documents")
    least = -(-scored // samples)
    if least >= FEWEST_PROMPTS:
        return FEWEST_PROMPTS
    is_whole = scored == output.ledger.total("documents") and len(output.ledger.covered) == 1
    return min(least, 2) if samples == 1 or is_whole or not scored else None
