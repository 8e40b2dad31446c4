VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
QUICK := $(addprefix tests/,comparison config core data formats properties runs test_schedules.py)

.PHONY: run setup test test-quick test-installed test-slurm test-slow lint docs notebooks reference constraints

run: $(READY)  ## train on FetchReach; ARGS='agent=sac' passes overrides
	@$(BIN)/holdover train $(ARGS)

setup: $(READY)

test: $(READY)
	$(BIN)/pytest --numprocesses=2 --dist=worksteal $(ARGS)

test-quick: $(READY)  ## the tests that train nothing
	$(BIN)/pytest --numprocesses=2 --dist=worksteal $(QUICK) $(ARGS)

test-installed: $(READY)  ## installs the package in each form, and runs the notebooks
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m installed $(ARGS)

test-slurm: $(READY)  ## sweeps on a real Slurm, which runs on loopback for as long as they do
	scripts/with-slurm $(BIN)/pytest -m slurm tests/sweeps $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(READY)  ## builds the manual into site/, and fails on a broken link or anchor
	$(BIN)/mkdocs build

notebooks: $(READY)  ## runs the notebooks again, and stores their outputs
	$(BIN)/python scripts/store_notebooks.py $(ARGS)

reference: $(READY)  ## writes docs/config.md again after a change to conf/
	$(BIN)/python scripts/config_reference.py

constraints:  ## pin again after a change to pyproject.toml; needs uv
	uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	python="$(or $(PYTHON),$$(sh scripts/newest-python))" && "$$python" -m venv $(VENV)

$(READY): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing pinned packages into $(VENV); this takes a minute or two."
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
