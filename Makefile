# Each target first makes .venv and installs what it needs there.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmark

demo: .venv/with-nothing
	$(BIN)/distlin demo

test: .venv/with-test
	$(BIN)/pytest -q -n auto --dist loadfile

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/with-docs
	$(BIN)/mkdocs build --strict

benchmark: .venv/with-peers
	$(BIN)/python benchmarks/kernels.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-nothing: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
