#!/usr/bin/env bash
# A TPU slice through gcloud. --dry-run prints the commands and runs none.
#
#   launch/tpu_vm.sh [--dry-run] NAME ZONE create TYPE RUNTIME [GCLOUD_FLAG ...]   such as v6e-16 v2-alpha-tpuv6e --spot
#   launch/tpu_vm.sh [--dry-run] NAME ZONE setup                                   install the last commit on all workers
#   launch/tpu_vm.sh [--dry-run] NAME ZONE run|sweep CIL_ARGUMENT ...              start on all workers, and return
#   launch/tpu_vm.sh [--dry-run] NAME ZONE logs|stop|delete
set -euo pipefail
# shellcheck source=launch/commands.sh
. "$(dirname "$0")/commands.sh"
[ $# -ge 3 ] || refuse "usage: [--dry-run] NAME ZONE create|setup|run|sweep|logs|stop|delete [ARGUMENT ...]"
name=$1 zone=$2 action=$3
shift 3
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || refuse "NAME must be lower-case letters, digits and hyphens, not '$name'"

tpu() { call gcloud compute tpus tpu-vm "$@" --zone="$zone"; }
everywhere() { tpu ssh "$name" --worker=all --command="$1"; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

case $action in
  create)
    [ $# -ge 2 ] || refuse "create needs TYPE and RUNTIME, such as v6e-16 v2-alpha-tpuv6e"
    echo "Billed: every chip of $1 in $zone, busy or idle, until '$0 $name $zone delete'." >&2
    tpu create "$name" --accelerator-type="$1" --version="$2" "${@:3}"
    ;;
  setup)
    call git -C "$(dirname "$0")/.." archive --output="$scratch/cil-jax.tar" HEAD
    tpu scp "$scratch/cil-jax.tar" "$name:cil-jax.tar" --worker=all
    everywhere 'rm -rf cil-jax && mkdir cil-jax && tar -xf cil-jax.tar -C cil-jax && cil-jax/launch/install.sh tpu cil-venv'
    ;;
  run | sweep)
    require_bucket "$@"
    pack_own_files "$scratch/cil-files.tar" "$@"
    tpu scp "$scratch/cil-files.tar" "$name:cil-files.tar" --worker=all
    # The lock refuses a second command on the slice, and tells `stop` whether the process id is still ours.
    everywhere "exec 9>cil.lock; flock -n 9 || { echo 'cil is already running here' >&2; exit 1; }
      tar -xf cil-files.tar || exit
      nohup cil-venv/bin/cil $(quoted "$action" "$@" --distributed)>>cil.log 2>&1 </dev/null & echo \$! >cil.pid"
    echo "Billed: the slice, also after the run has ended, until '$0 $name $zone delete'." >&2
    ;;
  logs) everywhere 'tail -n 40 cil.log' ;;
  stop) everywhere "flock -n cil.lock true || kill -TERM \"\$(cat cil.pid)\"" ;;
  delete) tpu delete "$name" ;;
  *) refuse "unknown action '$action'" ;;
esac
