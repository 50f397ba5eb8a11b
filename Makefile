PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check

demo: .venv/node.stamp
	$(BIN)/semwire demo $(ARGS)

test: .venv/dev.stamp
	$(BIN)/pytest -q $(ARGS)

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/node.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[cpu]"
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[cpu,train,dev]"
	touch $@ .venv/node.stamp
