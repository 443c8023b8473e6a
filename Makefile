PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test reproduce lock

demo: .venv/ready
	$(BIN)/afcurl train demo --out runs/demo

reproduce: .venv/ready
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

test: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.venv/ready: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.lock -e .
	touch $@

# Pins what is installed in .venv. Accelerator packages are left to torch, as they differ by platform.
lock:
	$(BIN)/pip freeze --exclude-editable | grep -Eiv '^(nvidia|cuda|triton)' | sed 's/+.*//' > requirements.lock
