PYTHON ?= python3
BIN := .venv/bin

# Compiling modules as they are first imported is much quicker than having pip compile them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test notebooks

demo: .venv/.demo
	$(BIN)/lingvo-lite train params/digits.py --out runs/digits --report runs/digits/report.html

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 -r fEs

notebooks: .venv/.notebooks
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m nbconvert --to html --execute \
		--output-dir runs/notebooks colab/*.ipynb

# One stamp file for each extra of setup.cfg that has been installed.
.venv/.%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
