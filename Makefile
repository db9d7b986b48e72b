PYTHON ?= python3
BIN := .venv/bin
MARKS ?= not slow
# Modules are compiled as they are first imported, which is a small part of what pip would compile.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint pytest bench starter constraints

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# The tests use only MONAI Label's client, which needs none of its server's libraries.
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --constraint constraints.txt monailabel
	touch $@

demo: .venv/installed
	$(BIN)/medquorum demo $(if $(DATA),"$(DATA)")

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/installed
	$(MAKE) -j 2 lint pytest

test-all:
	$(MAKE) test MARKS=

pytest: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "$(MARKS)"

bench: .venv/installed
	$(BIN)/python -m benchmarks "$(DATA)" $(ONLY)

starter: .venv/installed
	for each in $(or $(ONLY),ultrasound lung); do $(BIN)/python -m scripts.$${each}_starter "$(DATA)" || exit; done

# GPU libraries differ between platforms, and follow from the version of torch.
constraints:
	echo '# The versions that the tests last passed with. Refresh with: make constraints' > constraints.txt
	$(BIN)/python -m pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' >> constraints.txt
