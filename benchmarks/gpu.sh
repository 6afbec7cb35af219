#!/usr/bin/env bash
# The GPU tests and benchmark, straight from the checkout: nothing is installed or downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
"$python" -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA device.')"

export PYTHONPATH="$PWD"
"$python" -P -m pytest -q tests/ingest/test_gpu.py
"$python" benchmarks/gpu.py
