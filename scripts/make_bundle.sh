#!/usr/bin/env bash
# Packs what offline.sh needs besides PyTorch, nvcc and CMake. It unpacks to .deps/offline.
# Usage: make_bundle.sh BUNDLE ENVIRONMENT PHOTOS CAPTIONS PYTHON_VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=$1 environment=$2 photos=$3 captions=$4 python_version=$5
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/.deps/offline
mkdir -p "$out/photos"

python scripts/copy_libraries.py "$environment" "$out/libraries" --required
python -m pip install --quiet --root-user-action=ignore --no-deps --no-compile --only-binary=:all: --python-version "$python_version" \
  --platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 --platform manylinux2014_x86_64 \
  --target "$out/python" --requirement scripts/offline_requirements.txt
# What open_clip does not use: tests, AVIF, and torchvision's own image decoders.
rm -rf "$out"/python/{bin,pandas/tests,numpy/{,*/}tests,PIL/_avif.*.so,pillow.libs/libavif*}
rm -f "$out"/python/{torchvision/image.so,torchvision.libs/libnvjpeg*}
strip --strip-debug "$out"/libraries/lib/libstdc++.so.*.*

# The benchmark decodes before it starts its clock, so a few photos do. Captions count, through their lengths.
mapfile -t chosen < <(find "$photos" -type f \( -iname '*.jpg' -o -iname '*.jpeg' \) -size -100k | sort | head -n 16)
[ ${#chosen[@]} -gt 0 ] || { echo "error: $photos has no JPEG file of under 100 kB" >&2; exit 1; }
for i in "${!chosen[@]}"; do cp "${chosen[i]}" "$out/photos/$i.jpg"; done
head -n 4096 "$captions" >"$out/captions.txt"

tar -C "$scratch" -c .deps | xz --x86 --lzma2=preset=8 --threads=0 >"$scratch/bundle"
megabytes=$(($(stat -c %s "$scratch/bundle") / 1000000))
[ "$megabytes" -lt 50 ] || { echo "error: the bundle has $megabytes MB, and must stay under 50" >&2; exit 1; }
mv "$scratch/bundle" "$bundle"
echo "$bundle: $megabytes MB"
