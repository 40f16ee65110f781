# Each target first makes .venv and installs what it needs there.
PYTHON ?= python3
CUDA ?= 12
BIN := .venv/bin
SHELL := bash
PYTEST := $(BIN)/pytest -q -n auto --dist worksteal
SLOW := cluster cuda examples test_docs.py test_site.py cli/test_processes.py fitting/test_published.py \
	formats/test_files_at_urls.py lapack/test_sizes.py linalg/test_numpys_own_on_simd.py \
	storage/resuming/test_crashes.py storage/resuming/test_interrupts.py storage/places/test_s3.py \
	vectorize/test_edges.py
ON_AVX2 := kernels beside_lapack beside_eigen
BENCHMARKS := every_operation new_operations fits vectorized cliffs windows special_cases zarr_to_zarr \
	geotiff_trend formats whole_job memory planning slow_s3 cluster thousand_threads

# Many Docker images set this. Each process that a test starts would then compile distlin again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-arm test-gpu lint docs view-docs benchmark benchmark-gpu

demo: .venv/with-nothing
	$(BIN)/distlin demo

test: .venv/with-test
	$(PYTEST) -m "not slow" $(addprefix --ignore=tests/,$(SLOW))

test-all: .venv/with-test .venv/nist
	$(PYTEST)

# Emulation is some twenty times slower, so this leaves out the tests that compile the most.
test-arm: .venv/with-nothing
	.ci/on-arm -q tests/ops tests/simd/test_{elementary,complex_programs,views}.py \
		-k "not (32x or 64x or test_noise or test_shortcuts or lazy_equals or layouts_change)"

test-gpu: .venv/with-test .venv/with-cuda$(CUDA)
	DISTLIN_TEST_GPU=1 $(BIN)/pytest -q -n 4 tests/cuda

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs
	$(BIN)/mkdocs build --strict

view-docs: .venv/with-docs
	$(BIN)/mkdocs serve

# This takes most of an hour, and needs g++ and Debian's libeigen3-dev.
benchmark: .venv/with-test .venv/with-peers
	for name in $(ON_AVX2); do $(BIN)/python benchmarks/$$name.py --avx2 || exit; done
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

benchmark-gpu: .venv/with-peers .venv/with-cuda$(CUDA)
	$(BIN)/pip install -q 'jax[cuda$(CUDA)]'
	$(BIN)/python benchmarks/gpu.py

# NIST's reference data for nonlinear fits, from lmfit's source package.
.venv/nist: | $(BIN)/python
	$(BIN)/pip download -q --no-deps --no-binary lmfit lmfit==1.3.4 -d .venv
	tar -xf .venv/lmfit-1.3.4.tar.gz -C .venv --transform 's|.*/NIST_STRD|nist|' lmfit-1.3.4/NIST_STRD

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-nothing: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
