PYTHON ?= python3
BIN := .venv/bin
# Only the tests of other embedders need PyTorch. Unpinned, it can be a GPU build of several gigabytes.
TORCH := torch==2.13.0

.PHONY: demo test lint bench faults fit

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# DATA names a LoCoMo file to take the text from. PEERS=1 also installs and measures mem0.
# ARGS go to benchmarks.speed, which then runs alone.
bench: .venv/.dev $(if $(PEERS),.venv/.peers)
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)") $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.load $(if $(DATA),--data "$(DATA)"))
	$(if $(ARGS),,$(BIN)/python -m benchmarks.retention)

# DATA names a folder of benchmark files. It rewrites the ranking model, and prints its cross-validated recall.
fit: .venv/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.fit "$(DATA)" $(ARGS)

faults: .venv/.dev
	$(BIN)/python -m benchmarks.faults $(ARGS)

.venv/.base:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	touch $@

.venv/.demo: .venv/.base pyproject.toml
	$(BIN)/pip install --quiet -e ".[langchain,openai]"
	touch $@

.venv/.dev: .venv/.base pyproject.toml
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet -e ".[all]" --group dev
	touch $@

.venv/.peers: .venv/.dev
	$(BIN)/pip install --quiet --group bench
	touch $@
