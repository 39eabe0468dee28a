# Each target installs what it needs into .venv, and again whenever pyproject.toml changes.
# ARGS is passed on, as in `make test ARGS="-k urdf"`.

PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable

# uv compiles nothing as it installs. With no bytecode kept, each of the tests' processes would spend seconds on imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmark docs

demo: .venv/installed
	$(BIN)/jrbd demo $(ARGS)

test: .venv/installed-test .venv/installed-pytorch
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

lint: .venv/installed-lint .venv/installed-pytorch
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

benchmark: .venv/installed-benchmarks .venv/installed-pytorch
	$(BIN)/python -m benchmarks $(ARGS)

# Without a card these skip, so CUDA's gigabytes are installed only beside one. GPU_PYTHON=python3 installs nothing.
.PHONY: test-gpu benchmark-gpu
ifndef GPU_PYTHON
GPU_READY := $(shell nvidia-smi -L >/dev/null 2>&1 && echo .venv-cuda/installed || echo .venv/installed-pytest)
GPU_PYTHON := $(dir $(GPU_READY))bin/python
endif

test-gpu: $(GPU_READY)
	$(GPU_PYTHON) -m pytest tests/gpu/test_on_card.py $(ARGS)

benchmark-gpu: $(GPU_READY)
	$(GPU_PYTHON) -m benchmarks.gpu $(ARGS)

.venv-cuda/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python ">=3.12" .venv-cuda
	$(BIN)/uv pip install --quiet --python .venv-cuda/bin/python --editable ".[cuda]" pytest
	@touch $@

.venv/installed-pytest: pyproject.toml | $(BIN)/uv
	$(INSTALL) . pytest
	@touch $@

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict $(ARGS)

$(BIN)/uv:
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	@touch $@

# By pip, which heeds its own configuration: where that offers a CPU build, it spares gigabytes of CUDA.
.venv/installed-pytorch: | $(BIN)/uv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$(TORCH)"
	@touch $@

# The stem names one of pyproject.toml's extras.
.venv/installed-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[$*]"
	@touch $@
