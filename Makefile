PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The interpreter for gpu-check. Give another one where the packages are installed already.
RUN ?= $(BIN)/python
GPU_CHECK ?= runs/gpu-check-$(shell date +%Y%m%d-%H%M%S)
GPU_CHECK := $(GPU_CHECK)

.PHONY: demo test lint gpu-check

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/python -m robustvit demo

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One thread for each worker: the tests' models are too small to use more.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

gpu-check: $(if $(filter $(BIN)/python,$(RUN)),$(VENV)/installed)
	$(RUN) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "gpu-check needs a CUDA device")'
	OMP_NUM_THREADS=2 $(RUN) -m pytest -m gpu --numprocesses=6 --dist=worksteal
	$(RUN) -m robustvit bench train --jobs=5 --out $(GPU_CHECK)/train
	$(RUN) -m robustvit bench loader --out $(GPU_CHECK)/loader
	$(RUN) -m robustvit bench reit --out $(GPU_CHECK)/reit
	$(RUN) -m robustvit fit --config configs/demo.yaml --objective.eps=0.1 --wandb.mode=disabled --out $(GPU_CHECK)/model
	$(RUN) -m robustvit bench attack --checkpoints='[$(GPU_CHECK)/model]' --out $(GPU_CHECK)/attack
