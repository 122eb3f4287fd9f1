#!/usr/bin/env bash
# A SkyPilot managed job on spot machines, which starts again after a preemption. --dry-run prints the command.
#
#   launch/sky.sh [--dry-run] ACCELERATORS NODES run|sweep CIL_ARGUMENT ...   such as tpu-v6e-16 1, or H100:8 2
set -euo pipefail
# shellcheck source=launch/commands.sh
. "$(dirname "$0")/commands.sh"
[ $# -ge 4 ] || refuse "usage: [--dry-run] ACCELERATORS NODES run|sweep CIL_ARGUMENT ..."
accelerators=$1 nodes=$2 extra=cuda
shift 2
[[ $nodes =~ ^[1-9][0-9]*$ ]] || refuse "NODES must be a number, not '$nodes'"
if [[ $accelerators == tpu-* ]]; then
  extra=tpu
  [ "$nodes" = 1 ] || refuse "a TPU slice counts as one node, however many hosts it has"
fi
require_bucket "$@"
for word; do
  [ "$word" != --overwrite ] || refuse "--overwrite would erase the run again after each preemption"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pack_own_files "$scratch/cil-files.tar" "$@"

echo "Billed: $nodes x $accelerators at the spot price until the job ends, and SkyPilot's jobs controller." >&2
cd "$(dirname "$0")/.."
call sky jobs launch launch/sky.yaml --gpus "$accelerators" --num-nodes "$nodes" \
  --env "CIL_EXTRA=$extra" --env "CIL_FILES=$scratch/cil-files.tar" --env "CIL_ARGUMENTS=$(quoted "$@")"
