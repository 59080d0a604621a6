# Each target first sets up what it needs, in .venv. Pass flags as in: make serve ARGS="--port 9000"
# TORCH=cpu takes PyTorch's CPU build, without the CUDA libraries. TORCH=cu126 suits older GPUs.
# TORCH_VERSION=2.11 takes that release, in an environment of its own. The default is the newest.
PYTHON ?= python3
VENV := .venv$(if $(TORCH_VERSION),-$(TORCH_VERSION))
PINS := $(if $(TORCH_VERSION),'torch==$(TORCH_VERSION).*')
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: serve test test-system lint check-official check-gpu

serve: $(VENV)/.installed
	$(BIN)/frcnn serve $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

# These also need chromium, java, nginx and npm on the PATH.
test-system: $(VENV)/.installed-system-tests
	$(BIN)/pytest tests/system $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-official: $(VENV)/.installed-dev
	$(BIN)/pytest tests/check_official.py

# This one installs nothing, so that it runs with no network, on the Python that has your torch.
check-gpu:
	PYTHONPATH="src:$$PYTHONPATH" $(PYTHON) -m benchmarks.gpu $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

TORCH_BUILD := $(if $(TORCH),$(VENV)/.torch-$(TORCH))

$(VENV)/.torch-%: | $(BIN)/pip
	$(BIN)/pip install --force-reinstall $(PINS) torch torchvision \
		--index-url https://download.pytorch.org/whl/$*
	rm -f $(VENV)/.torch-*
	touch $@

$(VENV)/.installed: pyproject.toml $(TORCH_BUILD) | $(BIN)/pip
	$(BIN)/pip install $(PINS) --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml $(TORCH_BUILD) | $(BIN)/pip
	$(BIN)/pip install $(PINS) --editable '.[$*]'
	touch $@ $(VENV)/.installed

.PRECIOUS: $(VENV)/.torch-%
