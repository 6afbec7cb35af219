#!/usr/bin/env bash
# The GPU tests and benchmark, straight from the checkout: nothing is installed or downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
"$python" -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA device.')"

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
cp -R tailwh "$tree/" && cp -R ingest queries warehouse "$tree/tailwh/"
export PYTHONPATH="$tree"
"$python" -P -m pytest -q tests/test_gpu.py
"$python" benchmarks/gpu.py
