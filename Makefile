PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
# The accelerator: cuda or tpu. PyTorch comes built for CUDA 13, so JAX must be too.
DEVICE ?= cuda
DEVICE_EXTRA := $(DEVICE:cuda=cuda13)
# JAX 0.11, with which `make h100` compiles, needs 3.12.
H100_PYTHON ?= python3.12
# Safety-Gymnasium pins old libraries, which need 3.10.
OLD_PYTHON ?= python3.10
# The Python and the system that `make wheels` gathers for.
WHEEL_PYTHON ?= 3.12
WHEEL_PLATFORMS ?= manylinux_2_28_x86_64 manylinux_2_27_x86_64 manylinux2014_x86_64

.PHONY: run test test-slow lint reference install baselines results speed accelerator h100 wheels plants rivals

run: install
	$(BIN)/costa run cheetah-walk-safe

test: .venv/with-dev .venv/playground .venv/gymnax
	$(PYTEST)

test-slow: .venv/with-dev baselines .venv/bullet .venv/playground .venv/gymnax
	$(PYTEST) -m slow

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

reference: .venv/with-dev
	$(BIN)/python docs/reference.py
	$(BIN)/python benchmarks/pages.py

# Whatever has no record is measured. The jobs come first, and leave the gaits that are timed.
results: plants rivals .venv/gymnax .venv/peers .venv/safety-gymnasium/installed
	$(BIN)/python benchmarks/whole_job.py cheetah-walk-safe ant-dir-safe --timed --warm
	$(BIN)/python benchmarks/whole_job.py cheetah-walk-safe ant-dir-safe --timed --warm --commit a41815d
	$(BIN)/python benchmarks/speed.py --missing
	$(BIN)/python benchmarks/measure.py

speed: baselines .venv/peers .venv/playground
	$(BIN)/python benchmarks/speed.py

accelerator: .venv/with-dev .venv/with-$(DEVICE_EXTRA) baselines
	$(BIN)/python benchmarks/accelerator.py --device $(DEVICE)

h100: .venv/h100/installed
	.venv/h100/bin/python benchmarks/h100.py

wheels:
	rm -rf wheels
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --dest wheels \
		--python-version $(WHEEL_PYTHON) $(WHEEL_PLATFORMS:%=--platform %) \
		--constraint constraints.txt --requirement benchmarks/wheels.txt

install: .venv/installed

plants: .venv/with-dev .venv/bullet .venv/playground .venv/plants

baselines: .venv/with-baselines

rivals: .venv/osrl

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# XLA's compiler for CUDA, which needs no GPU.
.venv/h100/installed: pyproject.toml
	$(H100_PYTHON) -m venv .venv/h100
	.venv/h100/bin/pip install --quiet --editable . nvidia-cuda-nvcc nvidia-nvvm \
		jax==0.11.2 jax-cuda13-pjrt==0.11.2 jax-cuda13-plugin==0.11.2
	touch $@

.venv/safety-gymnasium/installed:
	$(OLD_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet safety-gymnasium==1.0.0
	touch $@

# It asks for an old Gymnasium, but works with ours.
.venv/bullet: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps bullet-safety-gym pybullet
	touch $@

# d3rlpy asks for an old Gymnasium too.
.venv/peers: .venv/with-baselines
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps d3rlpy
	$(BIN)/pip install --quiet --constraint constraints.txt \
		envpool click colorama dataclasses-json gym structlog tqdm
	touch $@

# OSRL asks for an old Python and old packages, but its models work with ours.
.venv/osrl: .venv/with-baselines
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --ignore-requires-python \
		osrl-lib oapackage
	$(BIN)/pip install --quiet --constraint constraints.txt tqdm
	touch $@

# PC-Gym asks for all of do-mpc's extras, and imports without them.
.venv/plants: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps pcgym do-mpc gym-electric-motor
	$(BIN)/pip install --quiet --constraint constraints.txt casadi diffrax pandas tqdm
	touch $@

# Tests read its model of the Go1, and step its cart-pole.
.venv/playground: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps playground
	$(BIN)/pip install --quiet --constraint constraints.txt lxml ml-collections tqdm
	touch $@

# It asks for an older Gymnasium, but works with ours.
.venv/gymnax: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps gymnax
	$(BIN)/pip install --quiet --constraint constraints.txt seaborn
	touch $@

.venv/with-%: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
