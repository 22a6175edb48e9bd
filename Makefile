PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# The tests start many interpreters, each of which would otherwise compile emlpc, and PyTorch, again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint benchmark benchmark-gpu

# Build the inertia model, train it for a moment, and show its equivariance error.
demo: $(VENV)/has-test
	$(BIN)/emlpc build examples/inertia.emlp
	PYTHONPATH=build $(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --dist worksteal

test-slow: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/emlpc fmt --check examples stdlib_groups

benchmark: $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# The tests of agreement and the times of a step, on a GPU. MLIP may name an interpreter that has that peer.
benchmark-gpu: $(VENV)/has-dev
	$(BIN)/python -m benchmarks.gpu $(if $(MLIP),--mlip $(MLIP))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# emlpc itself, editable, with one of its extras.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
