# Started by sky.sh, which chooses the accelerators, packs your own files and quotes the arguments.
name: cil-jax
workdir: .

resources:
  use_spot: true
  job_recovery:
    # 143 is a run that saved on SIGTERM. A process whose peer has vanished fails with another status.
    recover_on_exit_codes: [143]
    max_restarts_on_errors: 2

envs:
  CIL_EXTRA: null
  CIL_FILES: null
  CIL_ARGUMENTS: null

file_mounts:
  ~/cil-files.tar: ${CIL_FILES}

# A managed job's files come through a bucket, which drops their execute bits.
setup: |
  bash launch/install.sh "$CIL_EXTRA" "$HOME/cil-venv"

run: |
  tar -xf "$HOME/cil-files.tar" || exit
  eval "set -- $CIL_ARGUMENTS"
  if [ "$CIL_EXTRA" = tpu ]; then
    set -- "$@" --distributed
  elif [ "$SKYPILOT_NUM_NODES" -gt 1 ]; then
    first=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
    set -- "$@" --coordinator "$first:8476" --processes "$SKYPILOT_NUM_NODES" --process-id "$SKYPILOT_NODE_RANK"
  fi
  exec "$HOME/cil-venv/bin/cil" "$@"
