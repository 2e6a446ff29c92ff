MAKE_LOAD ?= ../shared/tools/make_load.py
ARCH ?= amd64 arm64
EXTRAS ?= trainer,dev
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
VERSION_TEST := import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# setuptools prints a ten-line notice for every editable install.
PIP_INSTALL_EDITABLE := PYTHONWARNINGS="ignore:Editable installation" \
	$(PIP_INSTALL) --build-constraint constraints.txt -e
INSTALL_INPUTS := .venv/pyvenv.cfg constraints.txt pyproject.toml setup.py \
	$(shell find agent -name '*.py' -o -name '*.pxd')

# Each candidate is run, because a pyenv shim is on PATH even when its version is not selected.
PYTHON ?= $(shell IFS=:; for directory in $$PATH; do for name in python$(PYTHON_VERSION) python3; do \
	"$$directory/$$name" -c '$(VERSION_TEST)' 2>/dev/null && echo "$$directory/$$name" && exit; done; done)

.PHONY: demo test lint model bench deb constraints clean

demo: .venv/sensor
	$(BIN)/flowwarden demo

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA holds rows/cic-ids2017.parquet, rows/cse-cic-ids2018.parquet and captures/ (docs/training.md).
# SMOTE's rounding depends on the number of threads, and the shipped bundle had two.
model: export OMP_NUM_THREADS = 2
model: .venv/everything
	@test -d "$(DATA)" || { echo "DATA must be a directory: make model DATA=/path/to/data" >&2; exit 2; }
	$(BIN)/flowwarden-trainer train "$(DATA)/rows/cic-ids2017.parquet" "$(DATA)/rows/cse-cic-ids2018.parquet" \
		"$(DATA)/captures/train/benign" recordings/train/benign \
		--conversations "$(DATA)/captures/train/attack" recordings/train/attack \
		-o models/default --report build/model-report --jobs 1

# MAKE_LOAD writes the large captures (docs/performance.md). ARGS goes to benchmarks/speed.py.
bench: .venv/sensor build/peers
	$(BIN)/python benchmarks/speed.py --make-load "$(MAKE_LOAD)" --peers build/peers $(ARGS)

build/peers:
	benchmarks/fetch_peers $@

deb: .venv/pyvenv.cfg
	for arch in $(ARCH); do packaging/deb/build $$arch || exit; done

constraints: .venv/pyvenv.cfg
	$(BIN)/python packaging/write_constraints.py

clean:
	rm -rf .venv build dist
	find agent -name '*.so' -delete

# Replace an environment whose interpreter is missing or has another version.
ifneq ($(shell $(BIN)/python -c '$(VERSION_TEST)' 2>/dev/null && echo current),current)
.PHONY: .venv/pyvenv.cfg
endif

# The pip that Python bundles may predate --build-constraint.
.venv/pyvenv.cfg:
	$(if $(shell "$(PYTHON)" -c '$(VERSION_TEST)' 2>/dev/null && echo found),,$(error Python $(PYTHON_VERSION) \
		is required: run `uv python install $(PYTHON_VERSION)` or `pyenv install $(PYTHON_VERSION)`, \
		or pass PYTHON=/path/to/python$(PYTHON_VERSION)))
	"$(PYTHON)" -m venv --clear .venv
	$(PIP_INSTALL) pip || { rm -r .venv; exit 1; }

# pip makes no bytecode for an editable install, and Python may be told to keep none.
.venv/sensor: $(INSTALL_INPUTS)
	$(PIP_INSTALL_EDITABLE) .
	$(BIN)/python -m compileall -q agent
	touch $@

.venv/everything: $(INSTALL_INPUTS)
	$(PIP_INSTALL_EDITABLE) ".[$(EXTRAS)]"
	$(BIN)/python -m compileall -q agent
	touch $@ .venv/sensor
