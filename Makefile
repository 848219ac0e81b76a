PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: help setup run test test-slow lint format docs lock

help: ## List the targets
	@grep -hE '^[a-z-]+:.*##' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 14

setup: .venv/ready ## Install everything into .venv

.venv/ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.lock -e .
	touch $@

run: setup ## Run the pipeline on a generated shop, and print some lists
	$(BIN)/recsys-spark demo

test: setup ## Run the tests
	$(BIN)/pytest -m "not slow"

test-slow: setup ## Run the tests that start clusters, servers and Airflow, or play many nights
	$(BIN)/pytest -m slow

lint: setup ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: setup ## Format the code
	$(BIN)/ruff check --fix --quiet .
	$(BIN)/ruff format .

docs: setup ## Write the settings page again
	$(BIN)/python docs/make_settings.py > docs/settings.md

lock: setup ## Pin the dependencies again
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.10 \
		--no-header --no-annotate -o requirements.lock

include mk/*.mk
