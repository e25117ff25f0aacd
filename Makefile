# Each target sets up what it needs in .venv.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: build demo test lint docs clean

build: .venv/.built

demo: .venv/.with-demo
	python docs/examples/dose_response.py
	python docs/examples/digits.py

test: .venv/.with-test
	pytest --numprocesses auto --maxprocesses 4

lint: .venv/.with-lint
	ruff check .
	ruff format --check .
	cython-lint owl/_core/*.pyx owl/_core/*.pxd
	mypy

docs: .venv/.with-docs
	sphinx-build --fail-on-warning --quiet docs docs/_build

clean:
	rm -rf .venv build docs/_build docs/generated

# An editable install, which recompiles changed kernels when owl is imported.
INSTALL = python -m pip install --quiet --disable-pip-version-check

.venv/.built: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) meson-python ninja Cython numpy
	$(INSTALL) --no-build-isolation --editable .
	touch $@

.venv/.with-%: .venv/.built
	$(INSTALL) --no-build-isolation --editable '.[$*]'
	touch $@
