#!/usr/bin/env bash
# Builds build/wheel/diptych-*.whl against PyTorch's own wheel, with the compiler and libraries that `make` has installed.
# Usage: build_wheel.sh PYTHON TORCH_MINOR_VERSION JOBS
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 torch=$2 jobs=$3
environment=$PWD/.deps/env
venv=$PWD/.deps/wheel-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')-torch$torch
out=$PWD/build/wheel

"$python" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet scikit-build-core wheel
"$venv/bin/python" -m pip install --quiet --no-deps --no-compile "torch==$torch.*"  # Only its headers and libraries are needed.

# Debian keeps one of Python's headers among the system's, where conda's compiler must not look.
mkdir -p "$venv/include/x86_64-linux-gnu"
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
ln -sfn "${headers%/*}/x86_64-linux-gnu/${headers##*/}" "$venv/include/x86_64-linux-gnu/${headers##*/}"

rm -rf "$out"/*.whl "$out/unpacked"
# Faiss would need MKL, and the CUDA kernels one version of CUDA.
CC=$environment/bin/gcc CXX=$environment/bin/g++ CPLUS_INCLUDE_PATH=$venv/include CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
  "$venv/bin/python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$out" . \
  --config-settings=build-dir="$out/$(basename "$venv")" \
  --config-settings=cmake.define.{CMAKE_PREFIX_PATH="$PWD/.deps/libraries",CMAKE_CXX_COMPILER_LAUNCHER=ccache} \
  --config-settings=cmake.define.DIPTYCH_{CUDA,FAISS}=OFF

"$venv/bin/python" -m wheel unpack --dest "$out/unpacked" "$out"/*.whl >/dev/null
rm "$out"/*.whl
"$environment/bin/python" scripts/bundle_wheel.py "$environment" "$out"/unpacked/*
"$venv/bin/python" -m wheel pack --dest-dir "$out" "$out"/unpacked/*
rm -r "$out/unpacked"
