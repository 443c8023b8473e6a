PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# The index of the PyTorch build for your hardware. README.md says when you need it.
TORCH_INDEX ?=

# Compiling every module at install takes longer than the install itself, and few are ever imported. Those that
# are must then be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest reproduce lock

demo: .venv/ready
	$(BIN)/afcurl train demo --out runs/demo

reproduce: .venv/ready
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

test: .venv/ready
	$(MAKE) --no-print-directory -j 2 lint pytest

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

pytest: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.venv/ready: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install --quiet --index-url $(TORCH_INDEX) $(shell grep '^torch==' requirements.lock))
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check -r requirements.lock -e .
	touch $@

# Pins what is installed in .venv. Accelerator packages are left to torch, as they differ by platform.
lock:
	$(BIN)/pip freeze --exclude-editable | grep -Eiv '^(nvidia|cuda|triton)' | sed 's/+.*//' > requirements.lock
