PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda
GPU_PYTHON ?= 3.12
# Without an NVIDIA GPU, torch's CPU build saves several gigabytes. A wheel that pip has at hand
# comes first, then PyTorch's index. If neither works, pip takes the release from its usual sources.
TORCH := torch==2.13.0
CPU_TORCH := $(BIN)/pip install -q --no-deps --retries 0 $(TORCH)

# These folders are installed inside the package. With links there, editors and mypy find them too.
LINKS := tailwh/ingest tailwh/queries tailwh/warehouse
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-quick test-bounds lint pytest gpu wheels

install: .venv/installed

$(LINKS):
	ln -s ../$(@F) $@

.venv/installed: pyproject.toml | $(LINKS)
	$(PYTHON) -m venv .venv
	nvidia-smi >/dev/null 2>&1 || $(CPU_TORCH) --no-index 2>/dev/null || \
		$(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu || true
	$(BIN)/pip install -q $(TORCH) -e .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install -q -e '.[dev,ray,s3]'
	touch $@

demo: .venv/installed
	$(BIN)/tailwh ingest --model gpt-neo-125m
	$(BIN)/tailwh query binned_gold_vs_expected

test: lint pytest

# The one that comes with the oldest torch that pyproject.toml allows.
.venv/oldest-triton: | .venv/developing
	[ "$$(uname)" != Linux ] || $(BIN)/pip install -q --no-deps --no-compile --target $@ triton==3.5.0

pytest: .venv/developing .venv/oldest-triton
	.ci/install-servers
	$(PYTEST) $(if $(TAILWH_TEST_EVERYTHING),,-m "not long")

test-quick: .venv/developing
	$(PYTEST) -m "not slow and not long"

# Each makes an environment of several gigabytes in build/.
test-bounds: .venv/developing
	$(BIN)/pip install -q uv
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/test-bounds lowest-direct
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/test-bounds highest

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p tailwh

# For a machine with no network: run `make wheels` elsewhere, and copy wheels/ along.
gpu: | $(LINKS)
	PYTHON=$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) benchmarks/gpu.sh $(DEVICE)

# What a stock CUDA image lacks. With these, `python -m tailwh` can ingest and query there too.
wheels:
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: --python-version $(GPU_PYTHON) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 -d wheels \
		accelerate backports.zstd duckdb psutil xxhash
