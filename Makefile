# Each target sets up $(VENV) with what it needs. It takes Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
PIP_FLAGS ?=
BIN = $(VENV)/bin

.PHONY: demo test quick exhaustive lint docs pictures notebooks benchmark

demo: $(VENV)/.has-jlc
	$(BIN)/jlc curve --dim 200 --width 1000,800 --noise-variance 0.1 --ridge 0.001 --samples 10:400:40 \
		--simulate 40 --output out/curve.csv --plot out/curve.png
	@echo "Saved out/curve.png and out/curve.csv"

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not exhaustive"

quick: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow and not exhaustive"

exhaustive: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m exhaustive

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python jlc
	$(BIN)/python -m pytest --quiet tests/test_types.py

docs: $(VENV)/.has-dev
	$(BIN)/python -m sphinx --quiet --fail-on-warning docs out/docs
	@echo "Open out/docs/index.html"

pictures: $(VENV)/.has-jlc
	$(BIN)/python docs/pictures.py

notebooks: $(VENV)/.has-dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --timeout 600 notebooks/*.ipynb

benchmark: $(VENV)/.has-test
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jlc needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-jlc: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --editable '.[$*]'
	@touch $@ $(VENV)/.has-jlc
