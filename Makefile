PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: references install run test lint

install: $(VENV)/.installed

# torch goes in first, at a fixed version: an open range can pull several GB of CUDA.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

run: install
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

# About four hours on two otherwise idle cores. Run again, it keeps the runs that are done.
.PHONY: bench
bench: install
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/interfaces.py
