PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := .venvs/oldest
EXTRAS := hiredis postgresql mysql mongodb opentelemetry prometheus sentry
# An app that is moving to this package still has one of these, and they hold redis-py back.
OTHER_QUEUES := 'arq==0.26.*' 'celery[redis]==5.5.*'

.PHONY: run test test-oldest test-mysql installs check servers chaos bench

run: $(VENV)/.base
	$(BIN)/uvicorn example_app:app $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

SLOW_FILES := test_drain.py or test_healthy.py or test_query_costs.py or test_guarantees.py
FIRST_RELEASE := test_upgrade.py or test_upgrade_rules.py or test_first_release.py
SLOW_MONGODB := (mongodb and (full_batch or random_operations or not (test_conformance.py or test_mongodb.py)))

# Python 3.11, with the lowest version that pyproject.toml allows of each dependency. The test tools stay current.
# It leaves out slow tests that say little about those versions, and the code of 0.1.0, which needs later ones.
test-oldest: $(OLDEST)/.dev
	$(OLDEST)/bin/pytest -n 4 --dist worksteal --ignore tests/chaos --ignore tests/typing \
		-k 'not (browser or four_workers or $(SLOW_FILES) or $(FIRST_RELEASE) or $(SLOW_MONGODB))' $(ARGS)

# MySQL itself, where the other targets use MariaDB. One process, as the server is slow to start when it is emulated.
test-mysql: $(VENV)/.dev
	bash scripts/install-servers mysql
	MYSQL_FLAVOUR=mysql $(BIN)/pytest tests/stores/test_conformance.py tests/stored -k mysql $(ARGS)

installs: $(VENV)/.dev
	$(BIN)/pytest tests/install tests/template_app $(ARGS)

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
	$(BIN)/pip install -q --no-deps --upgrade arq  # Its cap on redis-py would leave an old, slower release.
	touch $@

$(OLDEST)/.dev: pyproject.toml | $(VENV)/.dev
	$(BIN)/uv venv -q --clear --python 3.11 $(OLDEST)
	$(BIN)/uv pip compile -q --python $(OLDEST) --resolution lowest-direct --no-deps $(EXTRAS:%=--extra %) \
		pyproject.toml -o $(OLDEST)/floors.txt
	$(BIN)/uv pip install -q --python $(OLDEST) --compile-bytecode -c $(OLDEST)/floors.txt -e '.[dev]' $(OTHER_QUEUES)
	touch $@
