PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Python 3.12 or later, which Django 6 needs.
NEWER_PYTHON ?= python3.13
NEWER_VENV ?= .venv-newer

.PHONY: run test test-newer newer-venv lint bench

run: $(VENV)/.has-console
	$(BIN)/duly run examples/demo.py --console 8000

test: $(VENV)/.has-test
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

# Django's tasks, and the parts that depend most on the version of Python.
test-newer: newer-venv
	$(NEWER_VENV)/bin/pytest --numprocesses 4 --dist worksteal tests/frameworks/test_django*.py \
		tests/connections tests/jobs tests/tasks tests/testing -k 'not pgbouncer and not real_server' $(ARGS)

newer-venv:
	$(MAKE) PYTHON=$(NEWER_PYTHON) VENV=$(NEWER_VENV) $(NEWER_VENV)/.has-test-newer

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The stamp records that an extra of that name is installed.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
