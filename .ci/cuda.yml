# What compiles the CUDA sources. .ci/run creates it in .deps/nvcc, on a machine that has no nvcc.
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - nccl
