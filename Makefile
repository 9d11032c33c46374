# Each target sets up its own environment.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-compile bench

demo: .venv/core
	$(BIN)/python examples/demo.py

test: .venv/test
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

# The last two checks read the package as it is installed, which a checkout without symlinks does not show.
lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -Rp pyproject.toml fastreg build/lint && rm -f build/lint/fastreg/kernels && cp -Rp kernels build/lint/fastreg
	cd build/lint && $(CURDIR)/$(BIN)/mypy --cache-dir $(CURDIR)/.mypy_cache && $(CURDIR)/$(BIN)/lint-imports

# The real CUDA compiler, which needs no card. It has its own environment, since its libraries are large.
gpu-compile: build/cuda/ready
	build/cuda/bin/python tests/device/compile_for_gpu.py

bench: .venv/bench
	$(BIN)/python -m bench

build/cuda/ready: pyproject.toml
	$(PYTHON) -m venv build/cuda
	build/cuda/bin/python -m pip install -q -e '.[cuda]'
	touch $@

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/test .venv/lint .venv/bench: .venv/%: .venv/core
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
