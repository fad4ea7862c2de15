# Every target builds the local environment that it needs. `make PYTHON=/path/to/python ...` chooses the interpreter.
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-stock test-floors lint benchmark clean

demo: $(VENV)/.installed  ## Fit the Palmer penguins by both methods; results go to demo-results/
	$(BIN)/bayesmix fit bayesmix/datasets/penguins.csv --known species --out demo-results --seed 1 --overwrite

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-slow: $(VENV)/.installed-dev  ## The long statistical runs
	$(BIN)/python -m pytest -m slow

test-stock: $(VENV)/.installed-dev  ## The tests, through Numba's public interface alone
	BAYESMIX_STOCK_NUMBA=1 $(BIN)/python -m pytest

test-floors: $(BIN)/pip  ## The tests, on the oldest versions that pyproject.toml allows
	$(BIN)/python -m pip install -qq uv
	$(BIN)/uv venv --clear --python $(BIN)/python $(VENV)-floors
	$(BIN)/uv pip install --python $(VENV)-floors --resolution lowest-direct --editable '.[test]'
	$(VENV)-floors/bin/python -m pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed  ## Speed and memory beside the peers; needs an otherwise idle machine
	$(BIN)/python -m benchmarks.em
	$(BIN)/python -m benchmarks.bayes
	$(BIN)/python -m benchmarks.gibbs
	$(BIN)/python -m benchmarks.classes
	$(BIN)/python -m benchmarks.gradient
	$(BIN)/python -m benchmarks.calls
	$(BIN)/python -m benchmarks.routes

clean:
	rm -rf .venv .venv-floors build dist demo-results

$(BIN)/pip:
	python="$(PYTHON)"; [ -n "$$python" ] || python=$$(sh scripts/find-python) && "$$python" -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing bayesmix and its libraries into $(VENV) ..."
	$(BIN)/python -m pip install -qq --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing bayesmix, its libraries and the test tools into $(VENV) ..."
	$(BIN)/python -m pip install -qq --editable '.[dev]'
	touch $@ $(VENV)/.installed
