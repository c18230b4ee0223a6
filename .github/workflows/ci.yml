name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # This image has no nvcc, so the CUDA tests are left out.
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - run: make sanitize

  # These machines have no GPU, so the kernels are only compiled.
  cuda:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        cuda: [12.8.1, 13.0.1]
    container: nvidia/cuda:${{ matrix.cuda }}-devel-ubuntu24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: cmake/install-dependencies program
      - run: cmake --preset default -DCOSTATE_NEEDS_CUDA=ON -DCOSTATE_GPU_CODE=90
      - run: cmake --build --preset default
      - run: cmake --install build --prefix installed
      - run: nvcc -std=c++20 -O2 -arch=sm_90 -I installed/include examples/decay.cu -lnccl -lcublas -o decay
