# Each target sets up .venv by itself. PYTHON= picks the interpreter, and ARGS= goes to the last command.
PYTHON ?= python3
BIN := .venv/bin
BOOTSTRAP = "$(PYTHON)" scripts/bootstrap.py

.PHONY: run example test test-intel bench python

run: python
	@$(BOOTSTRAP) cpu
	$(BIN)/fencepost serve $(ARGS)

# Where OpenCL's headers or its loader are not installed, it takes those that come with the fetched PoCL.
EXAMPLE = $(CC) -g -Wall -Wextra -Werror examples/program/swizzle.c -o build/swizzle
example: python
	@$(BOOTSTRAP) cpu
	@mkdir -p build
	@$(EXAMPLE) -lOpenCL 2>/dev/null || { \
		pocl=$$($(BIN)/python -m scripts.fetch_pocl) && $(EXAMPLE) -isystem "$$pocl/include" -L"$$pocl/lib" -lOpenCL; }

# Without compileall, under PYTHONDONTWRITEBYTECODE each server and worker of the tests would compile the source anew.
test: python
	@$(BOOTSTRAP) cluster cpu test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Wshadow -Werror -shared -fPIC app/capture/native/*.c -o /dev/null
	$(BIN)/python -m compileall -q app kernels schemas
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)
	$(if $(ARGS),,@$(MAKE) --no-print-directory test-intel)

# The checker's cases, and `fencepost run`, under a second compiler. This fetches Intel's runtime, which is proprietary.
ON_INTEL := tests/checker/test_cases.py tests/checker/test_driver_macros.py tests/checker/test_features.py
ON_INTEL += tests/checker/test_blocks.py tests/checker/test_non_uniform_groups.py
ON_INTEL += $(addprefix tests/capture/test_,api.py arguments.py binaries.py contents.py shared.py threads.py)
test-intel: python
	@$(BOOTSTRAP) cluster cpu test
	@if $(BIN)/python -c 'from app.drivers import intel; raise SystemExit(3 * (not intel.is_supported()))'; then \
		$(BIN)/fencepost devices --fetch intel --device intel && \
		FENCEPOST_DEVICE=intel $(BIN)/pytest -n 2 $(or $(ARGS),$(ON_INTEL)); \
	else \
		[ $$? = 3 ] && echo "Intel's runtime needs Linux on x86-64, so the tests were not run on it."; \
	fi

bench: python
	@$(BOOTSTRAP) cpu test
	$(BIN)/python -m benchmarks $(ARGS)

# Checked here because an old Python cannot even parse the bootstrap script.
python:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		found=$$("$(PYTHON)" --version 2>&1) || found="not found"; \
		echo "Fencepost needs Python 3.11 or later, but $(PYTHON) is $$found; name another with PYTHON=" >&2; \
		exit 1; }
