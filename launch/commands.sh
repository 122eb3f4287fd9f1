# shellcheck shell=bash
# What the launch scripts share. It takes a leading --dry-run off their arguments.

dry_run=false
if [ "${1:-}" = --dry-run ]; then
  dry_run=true
  shift
fi

# The words, as text that a shell splits back into the same words.
quoted() {
  local word
  for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done
}

# Run a command, or only print it.
call() {
  if $dry_run; then quoted "$@" && echo; else "$@"; fi
}

refuse() {
  echo "$(basename "$0"): $1" >&2
  exit 2
}

# A preempted machine loses its disk, so its workdir must be in a bucket.
require_bucket() {
  local word before=
  for word; do
    case $before$word in --workdirgs://?* | --workdir=gs://?*) return ;; esac
    [ "$word" = --workdir ] && before=$word || before=
  done
  refuse "give --workdir gs://BUCKET/NAME, or a preemption would lose the run"
}

# Pack into the archive $1 the files that the other words name, and those in $CIL_SHIP, which has a path on each line.
# A Python file brings the modules and packages beside it. Paths stay as typed, so they must lead down from here.
pack_own_files() {
  local archive=$1 word path beside paths=()
  shift
  for word; do
    path=$word
    [[ $word == --*=* ]] && path=${word#*=}
    [[ $path == *.py:* ]] && path=${path%:*}
    [ -f "$path" ] || continue
    if [[ $path == *.py ]]; then
      paths+=("$path" "$(dirname -- "$path")"/*.py)
      for beside in "$(dirname -- "$path")"/*/__init__.py; do
        [ -f "$beside" ] || continue
        while IFS= read -r -d '' word; do paths+=("$word"); done < <(find "${beside%/*}" -name '*.py' -print0)
      done
    elif [[ $path != /* ]]; then  # Any other file with an absolute path is taken to be on the machines already.
      paths+=("$path")
    fi
  done
  while IFS= read -r path; do
    [ -z "$path" ] || [ -e "$path" ] || refuse "CIL_SHIP names $path, which does not exist"
    [ -z "$path" ] || paths+=("$path")
  done <<<"${CIL_SHIP:-}"
  for path in ${paths[@]+"${paths[@]}"}; do
    [[ $path != /* && /$path/ != */../* ]] || refuse "cannot ship $path; start in a folder above it, with a relative path"
  done
  tar -chf "$archive" --files-from /dev/null -- ${paths[@]+"${paths[@]}"}
  [ ${#paths[@]} -eq 0 ] || echo "Shipping: $(tar -tf "$archive" | sed 's|^\./||' | sort -u | paste -sd ' ' -)" >&2
}
