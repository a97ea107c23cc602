PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test check servers chaos bench

run: $(VENV)/.base
	$(BIN)/uvicorn example_app:app $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	bash scripts/install-servers

chaos: $(VENV)/.dev
	CHAOS_ROUNDS=$${CHAOS_ROUNDS:-5} $(BIN)/pytest -s --timeout 0 tests/chaos $(ARGS)

bench: $(VENV)/.bench servers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(VENV)/.bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev,bench]'
	touch $@
