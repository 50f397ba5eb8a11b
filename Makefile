PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check models

demo: .venv/node.stamp
	$(BIN)/semwire demo $(ARGS)

test: .venv/dev.stamp protocol/examples/node/node_modules
	$(BIN)/pytest -q $(ARGS)

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is a folder that holds tima/. Each bundle learns with the ones before it in place.
models: .venv/dev.stamp
	for name in demo class-free gain; do \
		rm -f build/$$name.pt && \
		$(BIN)/semwire-export train exporter/configs/$$name.toml --data "$(DATA)" --out build/$$name.pt && \
		$(BIN)/semwire-export convert build/$$name.pt --out edge_node/semwire_node/models/$$name || exit 1; \
	done

protocol/examples/node/node_modules: protocol/examples/node/package.json
	cd protocol/examples/node && npm install --silent --no-audit --no-fund --no-package-lock
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/node.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[cpu]"
	touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[cpu,train,dev]"
	touch $@ .venv/node.stamp
