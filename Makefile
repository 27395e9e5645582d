PYTHON ?= python3
TORCH ?= torch==2.16.0
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: references install run test lint

install: $(VENV)/.installed

# On Linux, PyPI's torch brings about 3 GB of CUDA. `make run CPU=1` takes the CPU build instead,
# from torch's own index.
$(VENV)/.runs: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(if $(CPU),,@echo "On Linux, torch from PyPI brings about 3 GB of CUDA. Without a GPU: make run CPU=1")
	$(BIN)/pip install $(if $(CPU),--index-url https://download.pytorch.org/whl/cpu) "$(TORCH)"
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed: $(VENV)/.runs
	$(BIN)/pip install --editable ".[dev]"
	touch $@

run: $(VENV)/.runs
	$(BIN)/hji-train

test: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

references: install
	$(BIN)/python -m hji_cli.references

# For example: make reproduce ARGS="device=cuda --parts table"
.PHONY: reproduce
reproduce: install
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

# It takes many hours on two cores. Run again, it keeps the runs that are done.
.PHONY: bench
bench: install
	$(BIN)/pip install --editable ".[bench]"
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/interfaces.py
