PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# The tests start hundreds of processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# Two test processes share two cores, and a waiting BLAS thread spins. Files keep their order,
# or those with a single long test would all come last.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo dist node quick test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt packaging/serving/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,dask]" ./packaging/serving
	touch $@

demo: $(INSTALLED)
	$(BIN)/sorl demo

dist:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist . ./packaging/serving

# Its install script would only fetch libraries for GPUs.
node:
	npm install --silent --no-save --ignore-scripts --prefix . onnxruntime-node@1.31.1

quick: $(INSTALLED)
	$(PYTEST) -m "not slow"

test: $(INSTALLED)
	$(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
