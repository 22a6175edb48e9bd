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
	$(BIN)/pytest -q -n auto --dist worksteal -m slow -o faulthandler_timeout=0

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/emlpc fmt --check examples stdlib_groups

benchmark: $(VENV)/has-bench
	$(BIN)/python -m benchmarks

# The tests of agreement and the times of a step, on an NVIDIA card. It has environments of its own, so that
# `make test` stays on the CPU. CUDA names an extra of JAX and of mlip; an empty MLIP leaves that peer out.
CUDA ?= cuda12
KERNELS = cuequivariance-jax cuequivariance-ops-jax-$(subst cuda,cu,$(CUDA))
ON_GPU = $(VENV)/$(CUDA)
MLIP ?= $(ON_GPU)/mlip/bin/python

benchmark-gpu: $(ON_GPU)/emlpc/ready $(if $(filter $(ON_GPU)/%,$(MLIP)),$(ON_GPU)/mlip/ready)
	$(ON_GPU)/emlpc/bin/python -m benchmarks.gpu $(if $(MLIP),--mlip $(MLIP)) $(FLAGS)

$(ON_GPU)/emlpc/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test,ase]" "jax[$(CUDA)]" $(KERNELS)
	touch $@

$(ON_GPU)/mlip/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "mlip[$(CUDA)]==0.2.5"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# emlpc itself, editable, with one of its extras.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
