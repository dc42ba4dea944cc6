# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest
KIT = ../shared/kit

.PHONY: demo test lint test-kit test-slow test-faults test-operator test-install test-upgrade test-releases test-year test-systemd test-arm test-runtimes test-peers soak bench

# SOURCE and MODEL go by the environment, so that no shell reads them.
demo: $(VENV)/.demo
	@$(BIN)/edge-agent demo $${SOURCE:+--source "$$SOURCE"} $${MODEL:+--model "$$MODEL"}
override SOURCE := $(value SOURCE)
override MODEL := $(value MODEL)
export SOURCE MODEL

# More workers than a small machine has cores, as many tests wait on other processes.
test: $(VENV)/.test
	$(PYTEST) -n 4 --dist worksteal

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-kit: $(VENV)/.test
	twins=$$(mktemp -d) && trap 'rm -rf "$$twins"' EXIT && export PATH="$(abspath $(BIN)):$$PATH" \
		&& python $(KIT)/twins.py "$$twins" && python $(KIT)/check.py --twins "$$twins"

test-slow test-faults test-operator test-install test-upgrade test-releases test-year test-systemd test-arm test-runtimes test-peers: test-%: $(VENV)/.test
	$(PYTEST) -m $*

soak: $(VENV)/.test
	$(BIN)/python -m benchmarks.soak

bench: $(VENV)/.test $(VENV)/.openvino
	$(BIN)/python -m benchmarks.peer

$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.openvino: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' \
		|| { echo 'Python 3.10 or later is needed; name one with PYTHON=' >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null \
		|| { echo 'Python cannot make a venv; run: sudo apt install python3-venv' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
