#!/usr/bin/env bash
# The study behind docs/findings.md. Every step resumes, and a larger PROMPTS extends the samples.
# usage: benchmarks/study.sh TEXTS [STEP…]    (TAILWH_WAREHOUSE chooses the warehouse)
# TEXTS is the folder that benchmarks/study_texts.py wrote.
set -euo pipefail
texts=${1:?usage: benchmarks/study.sh TEXTS [arms|second|rules|scoring|pictures…]}
shift
out=${OUT:-study}

sample() {
    tailwh generate --prompts "$texts/$1-prompts.jsonl" --max-prompts "${PROMPTS:-448}" \
        --prompt-tokens 16 --new-tokens 64 --batch-size 224 \
        --judge "${JUDGE:-HuggingFaceTB/SmolLM2-135M}" --model "${@:2}"
}

intervene() {
    sample "$1" "$2" --sampler pure --sampler epsilon=0.001
    sample "$1" "$2" --oracle "$3" --sampler oracle_mass --sampler oracle_tail --sampler oracle_head
}

arms() {
    intervene wiki distilgpt2 gpt2-medium
    intervene wiki pythia-70m pythia-160m
}

# Other oracles, a third model, and another kind of text.
second() {
    PROMPTS=${PROMPTS:-128} intervene book distilgpt2 gpt2
    PROMPTS=${PROMPTS:-128} intervene book EleutherAI/pythia-31m pythia-70m
}

truncate() {
    sample "$@" --sampler pure --sampler temperature=0.85 --sampler temperature=0.7 \
        --sampler epsilon=0.001 --sampler top_p=0.9
}

rules() {
    truncate wiki pythia-70m
    truncate wiki distilgpt2 --sampler min_p=0.02 --judge-dtype bfloat16
}

# Each model runs once, and its states give all its pairs.
scoring() {
    for text in wiki book; do
        for model in distilgpt2 gpt-neo-125m gpt2 gpt2-medium pythia-70m pythia-160m; do
            tailwh ingest --model $model --corpus "$texts/$text.jsonl" --context 1024 \
                --keep spectrum --keep states
        done
        for pair in {distilgpt2,gpt-neo-125m}:gpt2-medium distilgpt2:gpt2 pythia-70m:pythia-160m; do
            tailwh pair "${pair%:*}-$text" "${pair#*:}-$text"
        done
    done
}

pictures() {
    mkdir -p "$out"
    for analysis in generation_quality gain_over_temperature interventions drift; do
        tailwh query $analysis --plot "$out/$analysis.png" -o "$out/$analysis.csv"
    done
    tailwh report -o "$out/report.html"
}

for step in ${*:-arms second rules scoring pictures}; do
    $step
done
