PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint docs

demo: .venv/runtime-installed
	$(BIN)/proxedge demo

test: .venv/tests-installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/tests-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs-installed
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

.venv/runtime-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[cpu]"
	touch $@

.venv/tests-installed: .venv/runtime-installed
	$(BIN)/python -m pip install --quiet --editable ".[cpu,export,cluster,serve,test]"
	touch $@

.venv/docs-installed: .venv/runtime-installed
	$(BIN)/python -m pip install --quiet --editable ".[cpu,docs]"
	touch $@
