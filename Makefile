PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
# The extra that brings JAX for your accelerator: cuda or tpu.
DEVICE ?= cuda

.PHONY: run test test-slow lint install baselines speed accelerator

run: install
	$(BIN)/costa run cheetah-walk-safe

test: .venv/with-dev
	$(PYTEST)

test-slow: .venv/with-dev baselines
	$(PYTEST) -m slow

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

speed: baselines
	$(BIN)/python benchmarks/speed.py

accelerator: .venv/with-dev .venv/with-$(DEVICE) baselines
	JAX_PLATFORMS=$(DEVICE),cpu $(BIN)/pytest -m accelerator
	JAX_PLATFORMS=$(DEVICE),cpu $(BIN)/python benchmarks/speed.py

install: .venv/installed

baselines: .venv/with-baselines

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/with-%: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
