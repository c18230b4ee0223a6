# Shorthands for the CMake presets. Each first installs what is missing.

.PHONY: all configure demo test python-test wheel sanitize benchmarks bench compare compare-densities compare-stiff compare-python gpu-kit gpu-check spill-check mma-check cluster-check package-check clean

# For the tools that install-dependencies had to unpack.
deps := $(CURDIR)/build/deps
triplet := $(shell uname -m)-linux-gnu
export PATH := $(PATH):$(deps)/usr/bin
export LD_LIBRARY_PATH := $(if $(LD_LIBRARY_PATH),$(LD_LIBRARY_PATH):)$(deps)/usr/lib/$(triplet):$(deps)/lib/$(triplet)
# make itself would search the PATH that it started with.
SHELL := /bin/bash

all: configure
	cmake --build --preset default

configure:
	@cmake/install-dependencies program
	cmake --preset default

demo: configure
	cmake --build --preset default --target costate_program
	build/bin/costate train data/airports.csv --columns longitude,latitude \
	  --out build/airports.safetensors --plot build/airports.png

test:
	@cmake/install-dependencies program mpi ceres tests
	cmake --preset test
	cmake --build --preset test
	@tests/cuda/run-on-gpus build/bin/gpusim
	ctest --preset test

# After this, `make test` includes the package too.
python-test:
	@cmake/install-dependencies program tests python
	@python/install-test-tools build/python-env
	cmake --preset python
	cmake --build --preset test --target python_tests
	ctest --preset test -L python

# auditwheel copies in the system's libraries. A machine with GPUs has CUDA's own. Cairo is left
# out, since the package would then not load without X11.
wheel:
	@cmake/install-dependencies program python
	python3 -m venv build/wheel-tools
	build/wheel-tools/bin/pip install -q auditwheel patchelf
	rm -rf build/wheel && build/wheel-tools/bin/pip wheel --no-deps --wheel-dir build/wheel \
	  -Ccmake.define.COSTATE_USE_CAIRO=OFF .
	PATH="$(CURDIR)/build/wheel-tools/bin:$$PATH" auditwheel repair --wheel-dir build/wheels \
	  --exclude 'libcu*' --exclude 'libnccl*' build/wheel/*.whl

sanitize:
	@cmake/install-dependencies program tests
	cmake --preset asan
	cmake --preset tsan
	for part in asan asan-more tsan; do cmake --build --preset $$part && ctest --preset $$part || exit; done

benchmarks:
	@cmake/install-dependencies program tests
	cmake --preset bench
	cmake --build --preset bench

# WORKLOADS names a folder that is searched first.
bench: benchmarks
	build/bin/bench_workloads $(WORKLOADS) bench/workloads $(wildcard build/workloads)
	build/bin/bench_memory
	build/bin/bench_defaults
	build/bin/bench_burgers
	build/bin/bench_one_row

# ONLY names some workloads, and leaves out the densities and the stiff problems.
compare: benchmarks
	@bench/install-peers build/peers
	build/peers/bin/python bench/compare.py $(if $(WORKLOADS),--folder $(WORKLOADS)) $(ONLY)
	$(if $(ONLY),,$(MAKE) compare-stiff compare-densities)

compare-stiff:
	@cmake/install-dependencies program tests sundials
	@bench/install-peers build/peers
	cmake --preset bench
	cmake --build --preset bench --target bench_stiff
	build/peers/bin/python bench/stiff.py
	build/bin/bench_stiff build/stiff.png

compare-python:
	@cmake/install-dependencies program python
	@bench/install-peers build/peers
	COSTATE_USE_CUDA=OFF build/peers/bin/pip install -q .
	build/peers/bin/python bench/python_steps.py

# TABLES chooses some.
compare-densities: configure
	cmake --build --preset default --target costate_program
	@bench/install-peers build/peers
	build/peers/bin/python bench/densities.py $(TABLES)
	build/peers/bin/python bench/flow_matching.py

gpu-kit:
	tests/cuda/gpu-kit

# STAGES chooses some.
gpu-check:
	tests/cuda/gpu-check $(STAGES)

spill-check:
	@cmake/install-dependencies program mpi tests
	cmake --preset test
	cmake --build --preset test --target cuda_tests
	ctest --preset test -C Spills -R '^spills'

mma-check: configure
	cmake --build --preset default --target gpusim
	tools/gpusim/cases/check-mma build/bin/gpusim build/cutlass

cluster-check:
	tests/cluster/check

package-check:
	tests/package/check

clean:
	rm -rf build build-asan build-tsan
