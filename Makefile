# Each target sets up what it needs: in .venv, or under build/ if it must stand apart from that.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

INSTALL = -m pip install --quiet --disable-pip-version-check
BUILD_TOOLS = meson-python ninja Cython numpy
IN_PARALLEL = --numprocesses auto --maxprocesses 4

.PHONY: build demo test test-torch test-gpu lint docs sanitize wheel bench aarch64 clean

build: .venv/.built

demo: .venv/.with-demo
	python docs/examples/dose_response.py
	python docs/examples/digits.py

# Where the CPU lacks AVX-512, the tests run the 512-bit code in an emulated form.
test: OPTIONS = $(shell grep -qs avx512vl /proc/cpuinfo || echo -Csetup-args=-Demulate512=true)
test: .venv/.with-test
	pytest $(IN_PARALLEL)

test-torch: .venv/.built
	python $(INSTALL) array-api-compat array-api-strict hypothesis onnx onnxruntime pytest safetensors \
	  torch==2.13.0 tqdm
	pytest tests/devices

# CuPy and PyTorch must suit the machine's CUDA, so this one runs in the environment that has them.
test-gpu:
	$(PYTHON) -m pytest --gpu $(IN_PARALLEL) tests/algodiff tests/devices tests/maths tests/primitives

lint: .venv/.with-lint
	ruff check .
	ruff format --check .
	cython-lint owl/_core/*/*.pyx owl/_core/*/*.pxd
	mypy

docs: .venv/.with-docs
	sphinx-build --fail-on-warning --quiet docs docs/_build

# Python itself is not instrumented. So the runtime is loaded first, with the C++ library whose
# exceptions it intercepts, and what Python leaks at exit is ignored.
# The tests that are left out would take minutes there or need TensorFlow, and reach no code
# that others don't.
SANITIZED_TESTS = tests/core tests/graph tests/jit tests/loops tests/algodiff/test_vmap_lanes.py \
  tests/numpy/test_banded.py tests/sparsity/test_csr_primitives.py tests/sparsity/test_drivers.py \
  -k 'not a_wild_element and not a_long_call and not a_plot and not on_every_backend'
sanitize build/sanitize/.built: export PATH := $(CURDIR)/build/sanitize/venv/bin:$(PATH)
sanitize: build/sanitize/.built
	ninja --quiet -C build/sanitize/meson
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2 \
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
	pytest --capture=sys $(IN_PARALLEL) $(SANITIZED_TESTS)

# An sdist of what is committed, and a wheel from that. Both go to dist/.
wheel:
	rm -rf build/wheel dist
	$(PYTHON) -m venv build/wheel/tools
	build/wheel/tools/bin/python $(INSTALL) auditwheel build patchelf
	build/wheel/tools/bin/python -m build --outdir build/wheel
	PATH="$(CURDIR)/build/wheel/tools/bin:$$PATH" \
	  auditwheel repair --strip --wheel-dir dist build/wheel/*.whl
	mv build/wheel/*.tar.gz dist
	$(PYTHON) scripts/check_wheel.py dist/*.whl

bench: .venv/.with-bench
	python benchmarks/bench.py $(GROUPS)

aarch64:
	mkdir -p build
	for bits in 32 64; do \
	  aarch64-linux-gnu-gcc -O2 -Wall -Werror -static -fopenmp-simd -fno-strict-aliasing \
	    -DVECTOR_BYTES=16 -DREAL_BITS=$$bits tests/core/cross_check.c -lm -o build/aarch64 \
	  && qemu-aarch64 build/aarch64 || exit 1; \
	done

clean:
	rm -rf .venv build dist docs/_build docs/generated

# An editable install, which recompiles changed kernels when owl is imported.
EDITABLE = python $(INSTALL) --no-build-isolation $(OPTIONS) --editable

.venv/.built: pyproject.toml
	$(PYTHON) -m venv .venv
	python $(INSTALL) $(BUILD_TOOLS)
	$(EDITABLE) .
	touch $@

.venv/.with-%: .venv/.built
	$(EDITABLE) '.[$*]'
	touch $@

# Instrumented code is slow to optimise, and the tests are small: hence -Og.
build/sanitize/.built: pyproject.toml
	$(PYTHON) -m venv build/sanitize/venv
	python $(INSTALL) $(BUILD_TOOLS) array-api-strict hypothesis mpmath pytest pytest-xdist scipy \
	  matplotlib pandas threadpoolctl
	CFLAGS=-g1 $(EDITABLE) . -Cbuild-dir=build/sanitize/meson -Csetup-args=-Doptimization=g \
	  -Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Db_lundef=false \
	  -Csetup-args=-Dboundscheck=true
	touch $@
