PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= .venv-peers
FRAMEWORKS ?= .venv-frameworks

.PHONY: demo test test-all test-frameworks docs lint bench install lock

demo: install
	$(BIN)/berus bsuite dqn catch/0 catch_noise/0 catch_scale/0 --out runs/dqn

test: install
	$(BIN)/pytest -n 2 --dist loadgroup -m "not long" $(ARGS)

test-all: install
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-frameworks: $(FRAMEWORKS)/.installed
	$(FRAMEWORKS)/bin/python tests/own_agents/check_installation.py
	$(FRAMEWORKS)/bin/pytest -n 2 --dist loadgroup tests/own_agents $(ARGS)

docs: install
	$(BIN)/mkdocs build --strict

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install $(PEERS)/.installed
	$(PEERS)/bin/python benchmarks/replay_speed.py cpprb; missed=$$?; \
	$(BIN)/python benchmarks/replay_speed.py reverb || missed=1; \
	$(BIN)/python benchmarks/start_up.py --peers $(PEERS)/bin/python || missed=1; \
	$(BIN)/python benchmarks/speed.py --peers $(PEERS)/bin/python $(ARGS) && exit $$missed

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

$(PEERS)/.installed: benchmarks/peers.txt pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $< --editable .
	touch $@

$(FRAMEWORKS)/.installed: requirements-no-tensorflow.txt tests/own_agents/requirements.txt
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/python -m pip install --quiet $(addprefix --requirement ,$^)
	$(FRAMEWORKS)/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

# Needs uv. Add ARGS=--upgrade to move to newer versions.
lock:
	uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.10 \
		--no-header --no-annotate --output-file requirements.lock $(ARGS)
