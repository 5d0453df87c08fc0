#!/usr/bin/env bash
# Builds, checks and times diptych on a GPU, with no network and no conda. See docs/devices.md.
# Usage: [PYTHON=python3] [DEVICE=cuda] [JOBS=N] [BUNDLE=FILE] [BENCH_FLAGS=...] offline.sh [STAGE...]
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3} device=${DEVICE:-cuda} bundle=${BUNDLE:-build/offline-bundle.tar.xz}
unpacked=$PWD/.deps/offline
stages=(build operators parity train-256 train-1024 train-l14 zero-shot embed-b32 embed-l14 fed-train fed-embed)
for stage in "$@"; do
  [[ " ${stages[*]} " == *" $stage "* ]] || { echo "error: $stage is not one of ${stages[*]}" >&2; exit 2; }
done
[ $# -eq 0 ] || stages=("$@")

if [ ! -e "$unpacked/.whole" ]; then
  [ -e "$bundle" ] || { echo "error: there is no $bundle. Run \`make offline-bundle\` where there is a network." >&2; exit 1; }
  tar -xf "$bundle"
  touch "$unpacked/.whole"
fi
# After the machine's own packages, whose torchvision is the one that fits its PyTorch.
PYTHONPATH=$("$python" -c 'import sys; print(*filter(None, sys.path), sep=":")'):$unpacked/python
export PYTHONPATH PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 DIPTYCH_BIN=$PWD/build/cuda/bin

for stage in "${stages[@]}"; do
  SECONDS=0
  case $stage in
    build) scripts/build_cuda.sh "$python" "$unpacked/libraries" "${JOBS:-$(nproc)}" bench_worker ;;
    operators) "$DIPTYCH_BIN/diptych" doctor --device "$device" ;;
    parity) "$python" -m pytest -rP --show-capture=stdout tests/program/test_accelerator.py --device "$device" ;;
    *)
      read -ra flags <<<"${BENCH_FLAGS:-}"
      "$python" bench/main.py --device "$device" --only "$stage" --photos "$unpacked/photos" \
        --captions "$unpacked/captions.txt" "${flags[@]}"
      ;;
  esac
  echo "The stage $stage took $SECONDS seconds."
done
