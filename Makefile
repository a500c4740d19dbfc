PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt

.PHONY: install demo test test-scripts check format docs

install: .venv/installed

# pip would compile on one core, and the dependencies' own tests too. A few of their files cannot be.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(PIP) --index-url $(TORCH_INDEX) --no-deps torch)
	$(PIP) -e ".[all,dev]"
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@

DEMO := assets/robots/demo.urdf

demo: install
	$(BIN)/gnnpolicy eval locomotion $(DEMO)
	$(BIN)/gnnpolicy train $(DEMO) --init locomotion --steps 1e5 --out runs/demo-robot --resume
	$(BIN)/gnnpolicy eval runs/demo-robot

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

test-scripts: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m script tests/test_experiments.py

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q tests/test_structure.py

format: install
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# The manual as a searchable site, in build/site. A broken link fails it.
docs: install
	$(BIN)/python docs/reference.py
	rm -rf build/manual && mkdir -p build/manual
	git ls-files '*.md' docs/images examples 'experiments/results/*.png' LICENSE CITATION.cff \
		':!tests' ':!runtime' | tar -cf - -T - | tar -xf - -C build/manual
	$(BIN)/mkdocs build
