"""What a row's cluster is. Every interval treats each cluster as one independent observation.

docs/theory.md gives the reasons for these numbers.
"""

FEWEST_PROMPTS = 20

# `prompt` is doc // samples, so in a corpus it is the document. `prompts` counts those in the
# rows that an estimate rests on. The samples of one prompt stay together, unless it is alone.
MACROS = {
    "_in_blocks(prompts)": f"prompts < {FEWEST_PROMPTS}",
    "_block(doc, pos)": "(doc << 24) + (pos >> 9)",
    "_folded(number)": "number & 16383",
    "_cluster(prompt, doc, pos, prompts)": """CASE
        WHEN NOT _in_blocks(prompts) THEN _folded(prompt)
        WHEN prompts > 1 THEN _block(prompt, pos)
        ELSE _block(doc, pos)
    END""",
}
