PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
ENV := .venv/.installed

.PHONY: demo test test-slow test-peers lint lock bench

demo: $(ENV)
	$(BIN)/cil demo

test: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

test-peers: $(ENV)
	$(BIN)/pip install --quiet torch
	$(BIN)/pytest -q tests/benchmarks

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(ENV)
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.compare

lock:
	uv pip compile pyproject.toml --group dev --universal --upgrade --no-header --no-annotate -o requirements.lock

$(ENV): .python-version pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	touch $@
