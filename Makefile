PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed

.PHONY: demo test lint lock bench

demo: $(ENV)
	$(BIN)/cil run cecplus/demo
	$(BIN)/cil run uahr/demo

test: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(ENV)
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.compare

lock:
	uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

$(ENV): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	touch $@
