PYTHON ?= python3
STARTER := HuggingFaceTB/SmolLM2-360M-Instruct
MODEL ?= $(STARTER)
ARGS ?=
# Only on Linux can each test process be kept to its own cores.
PARALLEL ?= $(if $(filter Linux,$(shell uname)),-n auto --maxprocesses 4 --dist worksteal)

VENV := .venv
BIN := $(VENV)/bin

.PHONY: run test test-models test-gpu lint bench soak kills monkey together fuzz screenshots

run: FETCH = $(filter $(STARTER),$(MODEL))
run: $(VENV)/.installed
	@$(BIN)/chatui run "$(MODEL)" $(ARGS)

test: $(VENV)/.installed-dev
	@$(BIN)/python -m compileall -q chatui  # Tests start the program hundreds of times.
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-models: $(VENV)/.installed-dev
	$(BIN)/python -m tests.models.convert
	$(BIN)/pytest $(PARALLEL) -m exhaustive
	$(BIN)/pytest tests/models -o faulthandler_timeout=0 $(ARGS)

test-gpu: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.on_gpu $(BIN)/pytest -p tests.gpu.plugin $(PARALLEL) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for system in linux darwin win32; do $(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system || exit; done
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

soak kills monkey together: $(VENV)/.installed-dev
	$(BIN)/python -m tests.stress.$@ $(ARGS)

fuzz: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.stress.fuzz $(ARGS)

screenshots: $(VENV)/.installed-dev
	$(BIN)/python docs/screenshots.py

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "chatui needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	@$(PYTHON) -m scripts.install $(VENV) $(FETCH)
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
