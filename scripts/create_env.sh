#!/usr/bin/env bash
# Creates the conda-forge environment that FILE describes at PREFIX, without root.
# Usage: create_env.sh FILE PREFIX
set -euo pipefail
file=$1
prefix=$(realpath -m "$2")
mapfile -t specs < <(sed -n '/^dependencies:/,$s/^  - \([^ ]*\).*/\1/p' "$file")

echo "Creating $prefix from $file" >&2
rm -rf "$prefix"
for tool in micromamba mamba conda; do
  if command -v "$tool" >/dev/null; then
    exec "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}"
  fi
done

if ! command -v python3 >/dev/null; then
  echo "error: found none of micromamba, mamba, conda and python3. Install one of them." >&2
  exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=python3
if ! python3 -m pip --version >/dev/null 2>&1; then
  python3 -m venv "$scratch/venv"
  python=$scratch/venv/bin/python
fi
"$python" -m pip install --quiet --target "$scratch/packages" 'py-rattler>=0.20,<1'
PYTHONPATH=$scratch/packages "$python" "$(dirname "$0")/rattler_create.py" "$prefix" "${specs[@]}"
