PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo dist quick test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,dask]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/sorl demo

dist:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist . ./packaging/serving

QUICK := contracts conversions core prices release storage evaluate/test_gate.py \
	ingest/test_warehouse_files.py replay/test_build.py rollout/test_comparison.py \
	serving/test_bids.py serving/test_caps.py serving/test_policy.py serving/test_progress.py

quick: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(addprefix tests/,$(QUICK))

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
