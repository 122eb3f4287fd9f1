#!/usr/bin/env bash
# Install this checkout into a new environment with the Python of .python-version. TPU images have an older one.
#
#   launch/install.sh tpu|cuda VENV
set -euo pipefail
[ $# -eq 2 ] || { echo "usage: $0 tpu|cuda VENV" >&2 && exit 2; }
venv=$(realpath -m "$2")
cd "$(dirname "$0")/.."

tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m pip install --quiet --target "$tools" uv
"$tools/bin/uv" venv --allow-existing --python "$(cat .python-version)" "$venv"
"$tools/bin/uv" pip install --python "$venv/bin/python" --reinstall-package cil-jax ".[$1,gcs]"
