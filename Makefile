PYTHON ?= python3
# The tested release. docs/install.md says how to avoid the CUDA build.
TORCH ?= torch==2.13.0
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
# pip would do this on one core. Some packages ship templates that do not compile.
COMPILE := $(BIN)/python -m compileall -qq -j 0 .venv/lib src || true
# These close a control loop on wall time, so nothing else runs beside them.
REAL_TIME := test/armtrim_ros/test_drills.py test/armtrim_ros/test_ros2_control.py

# DDS multicasts by default.
export ROS_AUTOMATIC_DISCOVERY_RANGE := LOCALHOST

.PHONY: demo test lint format model

demo: .venv/demo.stamp
	$(BIN)/armtrim demo --out out/demo

test: export ARMTRIM_TEST_CACHE := $(CURDIR)/.venv/test-cache
test: lint
	rm -rf .venv/test-cache
	$(BIN)/pytest $(addprefix --ignore=,$(REAL_TIME)) --numprocesses 2 --dist loadfile
	$(BIN)/pytest $(REAL_TIME)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev.stamp
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Reproduces models/ur5e in out/ur5e.
model: .venv/dev.stamp
	rm -rf out/ur5e
	$(BIN)/armtrim train --robot ur5e_reference --model out/ur5e --steps 18000 --seed 0
	$(BIN)/armtrim simulate --robot ur5e_reference --seconds 120 --seed 0 --out out/ur5e.csv
	$(BIN)/armtrim identify --robot ur5e_reference out/ur5e.csv --model out/ur5e
	$(BIN)/armtrim train --robot ur5e_reference --model out/ur5e --steps 12000 --seed 0

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing the demo's packages into .venv ..."
	$(PIP) --editable ".[ros,sim]"
	@$(COMPILE)
	@touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing every feature and the test tools into .venv ..."
	$(PIP) $(TORCH)
	$(PIP) --editable ".[ros,learn,dev]"
	@$(COMPILE)
	@touch $@ .venv/demo.stamp
