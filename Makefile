# Each target sets up .venv by itself. PYTHON= picks the interpreter, and ARGS= goes to the last command.
PYTHON ?= python3
BIN := .venv/bin
BOOTSTRAP = "$(PYTHON)" scripts/bootstrap.py

.PHONY: run test bench python

run: python
	@$(BOOTSTRAP) cpu
	$(BIN)/fencepost serve $(ARGS)

# Without compileall, under PYTHONDONTWRITEBYTECODE each server and worker of the tests would compile the source anew.
test: python
	@$(BOOTSTRAP) cluster cpu test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q app kernels schemas
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

bench: python
	@$(BOOTSTRAP) cpu test
	$(BIN)/python -m benchmarks $(ARGS)

# Checked here because an old Python cannot even parse the bootstrap script.
python:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		found=$$("$(PYTHON)" --version 2>&1) || found="not found"; \
		echo "Fencepost needs Python 3.11 or later, but $(PYTHON) is $$found; name another with PYTHON=" >&2; \
		exit 1; }
