PYTHON ?= python3
BIN := .venv/bin
# Without an NVIDIA GPU, torch's CPU build saves several gigabytes. A wheel that pip has at hand
# comes first, then PyTorch's index. If neither works, pip takes the release from its usual sources.
TORCH := torch==2.13.0
CPU_TORCH := $(BIN)/pip install -q --no-deps --retries 0 $(TORCH)

# These folders are installed inside the package. With links there, editors and mypy find them too.
LINKS := tailwh/ingest tailwh/queries tailwh/warehouse
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-quick test-bounds lint pytest gpu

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

pytest: .venv/developing
	.ci/install-servers
	$(PYTEST)

test-quick: .venv/developing
	$(PYTEST) -m "not slow"

# Each makes an environment of several gigabytes in build/.
test-bounds: .venv/developing
	$(BIN)/pip install -q uv
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/test-bounds lowest-direct
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/test-bounds highest

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p tailwh

# Needs no network and no install: only torch, triton, transformers, accelerate,
# pyarrow, xxhash and pytest.
gpu: | $(LINKS)
	PYTHON=$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) benchmarks/gpu.sh
