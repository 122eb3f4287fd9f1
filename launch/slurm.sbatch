#!/usr/bin/env bash
# One process for each GPU. Options on sbatch's command line outrank those below; keep the two counts per node equal.
#
#   launch/install.sh cuda cil-venv                        once, where the nodes can read it
#   sbatch launch/slurm.sbatch run|sweep CIL_ARGUMENT ...
#   bash launch/slurm.sbatch --dry-run run ...             prints the command
#
#SBATCH --job-name=cil-jax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Slurm runs a copy of this file, so it cannot read commands.sh.
srun=(srun)
if [ "${1:-}" = --dry-run ]; then
  srun=(printf '%q ' srun)
  shift
fi
[ $# -ge 2 ] || { echo "usage: sbatch launch/slurm.sbatch run|sweep CIL_ARGUMENT ..." >&2 && exit 2; }
for word; do
  [ "$word" != --overwrite ] || { echo "--overwrite would erase the run again at each requeue" >&2 && exit 2; }
done
echo "Billed: ${SLURM_JOB_NUM_NODES:-the requested} nodes with their GPUs, again after each time limit, until the run ends." >&2

status=0
"${srun[@]}" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${CIL_VENV:-cil-venv}/bin/cil" "$@" || status=$?
# 143 is a run that saved at the warning before the time limit.
if [ $status -eq 143 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
