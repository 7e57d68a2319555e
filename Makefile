# `make demo` and `make test` need only Python 3.11+, make and Java 17.
# STACK names a constraints file in conf/; each stack gets an environment of its own.
STACK ?= newest
VENV := $(if $(filter newest,$(STACK)),.venv,.venv-$(STACK))
BIN := $(VENV)/bin
CONSTRAINTS := conf/constraints-$(STACK).txt
WANTED_PYTHON := $(if $(filter dbr15.4,$(STACK)),3.11,3.12)
PYTHON ?= $(shell sh conf/find-python.sh $(WANTED_PYTHON))
PYTEST := $(BIN)/python -m pytest
CROSS_SECTION := tests/spark/test_main_job.py tests/trees tests/methods/test_permutation.py \
	tests/data/test_types.py tests/plots/test_report.py tests/cluster/test_storage.py \
	tests/models/test_boosters_categories.py

PLATFORM_SECTION := tests/cluster/test_platforms.py::test_lazy_tables_of_a_pandas_frame_on_connect \
	tests/cluster/test_failures.py::test_a_killed_driver_leaves_a_run_to_resume tests/data

.PHONY: demo test test-quick test-platforms test-slow test-all lint bench bench-quick java clean

demo: java $(VENV)/.demo
	$(BIN)/python examples/train_demo_model.py out/demo
	$(BIN)/spark-featimp run --config conf/example.yaml

test: java $(VENV)/.test
	$(PYTEST) -n 2 --dist loadfile -m "not slow"

# A cross-section, for the stacks that CI does not run in full.
test-quick: java $(VENV)/.test
	$(PYTEST) -n 2 --dist loadfile -m "not slow" $(CROSS_SECTION)

# The part of the slow tests that CI runs: Connect, a failure, and data of many blocks.
test-platforms: java $(VENV)/.test
	$(PYTEST) -n 2 --dist loadfile -m slow $(PLATFORM_SECTION)

# Not in parallel: each of these starts several Java processes.
test-slow: java $(VENV)/.test
	$(PYTEST) -m slow

test-all:
	$(MAKE) test STACK=dbr15.4
	$(MAKE) test STACK=dbr17.3
	$(MAKE) test test-slow STACK=newest

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: java $(VENV)/.bench
	$(BIN)/python -m benchmarks

bench-quick: java $(VENV)/.bench
	$(BIN)/python -m benchmarks --quick

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
	echo "Java is missing: install Java 17, such as 'apt install openjdk-17-jre-headless' or 'brew install openjdk@17'." >&2; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp per extra of pyproject.toml. All build on `demo`, which brings Spark and XGBoost,
# except on 15.4: its XGBoost is older than the xgboost-cpu package that `demo` asks for.
ifeq ($(STACK),dbr15.4)
WANTED = ".[spark,$*]" xgboost
else
WANTED = ".[demo,$*]"
endif
$(VENV)/.%: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS) --editable $(WANTED)
	@touch $@

clean:
	rm -rf .venv .venv-* out build dist
