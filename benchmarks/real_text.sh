#!/usr/bin/env bash
# The table on real text in docs/findings.md. It resumes.
# usage: benchmarks/real_text.sh TEXTS    (TAILWH_WAREHOUSE chooses the warehouse)
# TEXTS is the folder that benchmarks/study_texts.py wrote.
set -euo pipefail
texts=${1:?usage: benchmarks/real_text.sh TEXTS}

for text in wiki book; do
    for model in distilgpt2 gpt-neo-125m gpt2 gpt2-medium pythia-70m pythia-160m; do
        tailwh ingest --model $model --corpus "$texts/$text.jsonl" --context 1024
    done
done
tailwh query hypotheses
tailwh query gold_vs_expected
tailwh query truncation_sweep
