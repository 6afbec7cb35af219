#!/usr/bin/env bash
# The study behind docs/findings.md: two families of models, each against its oracle.
# usage: benchmarks/study.sh CORPUS [TOKENS]     (TAILWH_WAREHOUSE chooses the warehouse)
set -euo pipefail
corpus=${1:?usage: benchmarks/study.sh CORPUS [TOKENS]}
tokens=${2:-100000}
out=${OUT:-study}

tailwh ingest --corpus "$corpus" --max-tokens "$tokens" --name study \
    --model distilgpt2 --model gpt2 --model gpt-neo-125m --oracle gpt2-medium
tailwh ingest --corpus "$corpus" --max-tokens "$tokens" --name study \
    --model pythia-70m --model pythia-160m --oracle pythia-410m

mkdir -p "$out"
for analysis in binned_gold_vs_expected tail_calibration mistakes_by_probability; do
    tailwh query "$analysis" --plot "$out/$analysis.png" -o "$out/$analysis.csv"
done
tailwh report -o "$out/report.html"
tailwh query hypotheses
