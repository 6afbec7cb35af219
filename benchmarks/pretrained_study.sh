#!/usr/bin/env bash
# The tables on real text in docs/findings.md. It resumes.
# usage: benchmarks/pretrained_study.sh TEXTS    (TAILWH_WAREHOUSE chooses the warehouse)
# TEXTS is the folder that benchmarks/study_texts.py wrote.
set -euo pipefail
texts=${1:?usage: benchmarks/pretrained_study.sh TEXTS}

# Each model runs once, and its states give all its pairs.
for text in wiki book; do
    for model in distilgpt2 gpt-neo-125m gpt2 gpt2-medium pythia-70m pythia-160m; do
        tailwh ingest --model $model --corpus "$texts/$text.jsonl" --context 1024 \
            --keep spectrum --keep states
    done
    for pair in {distilgpt2,gpt-neo-125m}:gpt2-medium distilgpt2:gpt2 pythia-70m:pythia-160m; do
        tailwh pair "${pair%:*}-$text" "${pair#*:}-$text"
    done
done
tailwh report
