#!/usr/bin/env bash
# Builds build/cuda/bin with the system's C++ compiler and nvcc, against the PyTorch that PYTHON imports.
# Usage: build_cuda.sh PYTHON LIBRARIES JOBS [TARGET...], where copy_libraries.py has made LIBRARIES.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v "$1") || { echo "error: there is no Python named $1" >&2; exit 1; }
libraries=$(realpath "$2")
jobs=$3
shift 3

# The Faiss of the environment would bring its MKL and its LibTorch onto the run path.
# -L finds their libstdc++. CMake then takes the folder for one of the system's, which it leaves out of the run path.
# Its run path for a build folder ends in an empty entry, which would load libraries from wherever the program is started.
cmake -S . -B build/cuda --log-level=WARNING -UTORCH_CPU_LIBRARY -UNCCL_INCLUDE_DIR -U'OpenMP_*' -DDIPTYCH_CUDA=ON \
  -DDIPTYCH_FAISS=OFF \
  -DPython_EXECUTABLE="$python" -DCMAKE_PREFIX_PATH="$libraries" -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON \
  -DCMAKE_EXE_LINKER_FLAGS="-L'$libraries/lib' -Wl,-rpath,'$libraries/lib'"
cmake --build build/cuda -j "$jobs" --target diptych_cli "$@"
