# ONNX Runtime, scikit-image and h5py have no builds for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
TRACER := $(if $(filter Linux,$(shell uname)),strace:strace)

# Python compiles the few modules of torch that are used, and keeps them; pip would compile them all.
INSTALL := $(BIN)/pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check models programs

demo: .venv/node.stamp
	$(BIN)/semwire demo $(ARGS)

# Each core runs its own tests, so the libraries' threads would only fight each other.
test: .venv/dev.stamp programs protocol/examples/node/node_modules
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is a folder that holds spectra/, tima/ and wood/. Each bundle learns with the ones before it in place.
models: .venv/dev.stamp
	$(BIN)/semwire-export calibrate "$(DATA)/spectra/materials.npz" --out edge_node/semwire_node/chemistry/xray.npz
	for name in demo class-free gain; do \
		rm -f build/$$name.pt && \
		$(BIN)/semwire-export train exporter/configs/$$name.toml --data "$(DATA)" --out build/$$name.pt && \
		$(BIN)/semwire-export convert build/$$name.pt --out edge_node/semwire_node/models/$$name || exit 1; \
	done
	rm -f build/boards.pt build/timber.pt
	$(BIN)/semwire-export train exporter/configs/boards.toml --data "$(DATA)" --out build/boards.pt
	$(BIN)/semwire-export train exporter/configs/timber.toml --unet build/boards.pt --out build/timber.pt
	$(BIN)/semwire-export convert build/timber.pt --out edge_node/semwire_node/models/timber --precision int8

protocol/examples/node/node_modules: protocol/examples/node/package.json | programs
	cd protocol/examples/node && npm install --silent --no-audit --no-fund --no-package-lock
	touch $@

# The system tests drive a real browser and a Node.js client, and on Linux watch the worker's system calls.
programs:
	@missing=""; \
	for pair in chromium:chromium chromedriver:chromium-driver node:nodejs npm:npm openssl:openssl $(TRACER); do \
		command -v $${pair%:*} >/dev/null || missing="$$missing $${pair#*:}"; \
	done; \
	if [ -n "$$missing" ]; then \
		echo "installing$$missing with apt-get; on other systems, put them on PATH yourself"; \
		[ "$$(id -u)" = 0 ] || sudo=sudo; \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq $$missing; \
	fi

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/node.stamp: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e ".[cpu]"
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e ".[cpu,train,dev]"
	touch $@ .venv/node.stamp
