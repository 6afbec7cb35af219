#!/usr/bin/env bash
# The GPU tests and benchmark, straight from the checkout: nothing is downloaded.
# usage: benchmarks/gpu.sh [cuda|cpu]     `cpu` is a rehearsal, with small models
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export TAILWH_TEST_DEVICE=${1:-cuda} HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1

# The machine's own packages come first: a wheel is used only for one that it lacks.
site=$PWD/build/gpu-site
for wheel in wheels/*.whl; do
    name=$(basename "$wheel" | cut -d- -f1)
    if [ -e "$wheel" ] && ! "$python" -c "import importlib.metadata as m; m.version('$name')" 2>/dev/null; then
        "$python" -m zipfile -e "$wheel" "$site"
    fi
done
export PYTHONPATH=$PWD:$site${PYTHONPATH:+:$PYTHONPATH}

"$python" -P - <<'PYTHON' || exit
import os, sys
try:
    import torch, tailwh.ingest.doctor, accelerate
except ImportError as error:
    sys.exit(f"{error}. Run `make wheels` on a machine with a network, and copy wheels/ here.")
if os.environ["TAILWH_TEST_DEVICE"] != "cpu" and not torch.cuda.is_available():
    sys.exit("There is no CUDA device. To rehearse without one: make gpu DEVICE=cpu")
PYTHON

status=0
"$python" -P -m pytest -q --tb=short -p no:cacheprovider tests/ingest/test_gpu.py || status=1
"$python" benchmarks/gpu.py --device "$TAILWH_TEST_DEVICE" || status=1
echo "That took $SECONDS seconds."
exit $status
