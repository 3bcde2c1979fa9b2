# Each target sets up what it needs in .venv. CUDA=12 picks the CUDA 12 builds of DALI and CuPy.
CUDA ?= 13
PYTHON ?= python3
BIN := .venv/bin
PRETENDING := HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/python -m tests.pretended_gpus
BUILD_INPUTS := pyproject.toml setup.py $(wildcard kernels/* kernels/*/*)

.PHONY: demo test test-slow test-gpu lint gpu-check gpu-rehearsal

demo: .venv/.runtime
	$(BIN)/dali-foraug demo

test: .venv/.dev
	HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow" -n 2 --dist worksteal $(ARGS)

# Real models, which it downloads, trainers on several ranks, killed runs and the longer fuzzing.
test-slow: .venv/.dev
	$(BIN)/pytest -m slow $(ARGS)

# The GPU tests, on two pretended GPUs.
test-gpu: .venv/.dev
	$(PRETENDING) pytest -m "gpu or gpu_dali" -n 2 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For a GPU machine whose Python has CuPy, torch, torchvision, timm, filelock 3.30, SciPy, pytest and Hypothesis. It needs no network.
gpu-check:
	PYTHON=$(PYTHON) bash .ci/gpu $(PACK) $(ORIGINALS)

# The same on two pretended GPUs, with all the tests of test-gpu.
gpu-rehearsal: .venv/.dev
	PYTHON=$(BIN)/python $(PRETENDING) bash .ci/gpu

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -e ".[cuda$(CUDA)]"
	touch $@

.venv/.dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -e ".[cuda$(CUDA),dev]"
	touch $@ .venv/.runtime
