PYTHON ?= python3
BIN := .venv/bin
STUBS ?= .

.PHONY: install demo test test-all lint up down stubs

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/splitveil demo

up down: install
	$(BIN)/splitveil $@

test: install
	$(BIN)/pytest -m 'not slow'

test-all: test
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs:
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc --proto_path=proto \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) --mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) \
		proto/splitveil/v1/*.proto
