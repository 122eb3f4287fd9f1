#!/usr/bin/env bash
# Everything that needs a GPU, in parts. A part is stopped after 470 seconds, and all of them after 28 minutes.
# A stopped run resumes when its part is repeated.
#
#   benchmarks/gpu.sh [--toy] CIFAR_DIR SPLITS_DIR [PART ...]
#
# SPLITS_DIR holds fscil/ and iirc/. Results go to $RESULTS, or else benchmarks/out. --toy rehearses on a CPU.
set -euo pipefail

toy=() tiny=() tiny_pirl=()
if [ "${1:-}" = --toy ]; then
  shift
  toy=(--toy)
  tiny=(--config.model.backbone=resnet8 --config.augment.size=8 --config.train.epochs=1 --config.stages=2)
  tiny_pirl=(--config.pirl.episodes=10 --config.pirl.views=0)
fi
if [ $# -lt 2 ]; then
  echo "usage: $0 [--toy] CIFAR_DIR SPLITS_DIR [PART ...]" >&2
  exit 2
fi
data=$(realpath "$1") splits=$(realpath "$2") results=$(realpath -m "${RESULTS:-$(dirname "$0")/out}")
shift 2
[ $# -gt 0 ] || set -- tests cecplus uahr bench-cecplus bench-uahr cecplus-best icarl_cnn cecplus-draws cecplus-fast cecplus-fast-draws uahr-best bench-rest
cd "$(dirname "$0")/.."

limited() { timeout $((SECONDS < 1200 ? 470 : SECONDS < 1670 ? 1670 - SECONDS : 1)) "${PYTHON:-python3}" -m "$@"; }
cil() { limited cil_jax "${@:2}" --workdir "$results/$1" --config.data.dir="$data" "${tiny[@]}"; }
bench() { limited benchmarks.compare "${toy[@]}" --out "$results" --whole "$results" --only "$@"; }

if [ ${#toy[@]} -eq 0 ]; then
  export JAX_PLATFORMS=cuda  # Without a GPU, fail rather than measure the CPU.
fi
failed=0
for part; do
  started=$SECONDS
  case $part in
    tests) JAX_DEFAULT_MATMUL_PRECISION=highest limited pytest -q -m device ;;
    cecplus) cil cecplus run cecplus/cifar100 --config.data.splits="$splits/fscil" "${tiny_pirl[@]}" ;;
    uahr) cil uahr run uahr/cifar100 --config.data.splits="$splits/iirc" ;;
    cecplus-best) cil cecplus-best sweep cecplus/draws --base cecplus/cifar100_best --config.method=prototypes ;;
    cecplus-fast) # Timed with an empty compilation cache.
      JAX_COMPILATION_CACHE_DIR=$(mktemp -d) cil cecplus-fast run cecplus/cifar100_fast --config.data.splits="$splits/fscil" ;;
    cecplus-fast-draws) cil cecplus-fast-draws sweep cecplus/draws --base cecplus/cifar100_fast --config.method=prototypes ;;
    uahr-best) cil uahr-best run uahr/cifar100_best --config.data.splits="$splits/iirc" ;;
    icarl_cnn) cil icarl_cnn run uahr/cifar100:icarl_cnn --config.data.splits="$splits/iirc" ;;
    cecplus-draws) cil cecplus-draws sweep cecplus/draws --base cecplus/cifar100 "${tiny_pirl[@]}" ;;
    bench-cecplus) bench pretrain_224 features pirl ;;
    bench-uahr) bench uahr_step uahr_first_step uahr_features ;;
    bench-rest) bench sweep pretrain_32 overheads ;;
    *) echo "unknown part $part" >&2 && exit 2 ;;
  esac && echo "$part: done in $((SECONDS - started)) s" || { echo "$part: FAILED after $((SECONDS - started)) s" && failed=1; }
done
exit $failed
