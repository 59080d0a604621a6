# Each target first sets up what it needs, in .venv. Pass flags as in: make serve ARGS="--port 9000"
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: serve test test-system lint check-official

serve: .venv/.installed
	.venv/bin/frcnn serve $(ARGS)

test: .venv/.installed-dev
	.venv/bin/pytest $(ARGS)

# These also need chromium, java and npm on the PATH.
test-system: .venv/.installed-system-tests
	.venv/bin/pytest tests/system $(ARGS)

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

check-official: .venv/.installed-dev
	.venv/bin/pytest tests/check_official.py

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --editable .
	touch $@

.venv/.installed-%: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --editable '.[$*]'
	touch $@ .venv/.installed
