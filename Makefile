PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt

.PHONY: install demo test check format

install: .venv/installed

# pip would compile on one core, and the dependencies' own tests too. A few of their files cannot be.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(PIP) --index-url $(TORCH_INDEX) --no-deps torch)
	$(PIP) -e ".[all,dev]"
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@

demo: install
	$(BIN)/gnnpolicy train centipede-6 --steps 5e5 --out runs/demo --resume
	$(BIN)/gnnpolicy eval runs/demo centipede-6 centipede-8 centipede-8-crippled centipede-12 centipede-20

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
