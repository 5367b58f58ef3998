PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The interpreter for gpu-check. Give another one where the packages are installed already.
RUN ?= $(BIN)/python
BUDGET ?= 25m
KEEP ?= experiments/results
export OUT_DIR := $(or $(OUT_DIR),runs/gpu-check-$(shell date +%Y%m%d-%H%M%S))

.PHONY: demo docs test test-quick lint gpu-check gpu-queue gpu-tests bench-attack bench-train bench-loader bench-reit

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/python -m robustvit demo

# Writes build/docs/index.html, and fails on a dead link or anchor.
docs: $(VENV)/installed
	$(BIN)/sphinx-build --fresh-env --fail-on-warning --quiet docs build/docs

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One thread for each worker: the tests' models are too small to use more.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

test-quick: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m 'not slow' --numprocesses=2 --dist=worksteal

# The first two take no times, so they share the GPU.
gpu-check: $(if $(filter $(BIN)/python,$(RUN)),$(VENV)/installed)
	$(RUN) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "gpu-check needs a CUDA device")'
	$(MAKE) --jobs=2 gpu-tests bench-attack
	$(MAKE) bench-train bench-loader bench-reit

# Call it again to go on. DATA is a folder from `robustvit prepare first-rows`, for a machine with no network.
gpu-queue: $(if $(filter $(BIN)/python,$(RUN)),$(VENV)/installed)
	$(RUN) -m robustvit reproduce first-rows --budget $(BUDGET) --keep $(KEEP) $(if $(DATA),--data.root $(DATA))

gpu-tests:
	OMP_NUM_THREADS=2 $(RUN) -m pytest -m gpu --numprocesses=6 --dist=worksteal

bench-train:
	$(RUN) -m robustvit bench train --jobs=5 --out $(OUT_DIR)/train

bench-attack bench-loader bench-reit:
	$(RUN) -m robustvit bench $(@:bench-%=%) --out $(OUT_DIR)/$(@:bench-%=%)
