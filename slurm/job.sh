# shellcheck shell=bash
# What the batch scripts share: finding chorus, passing signals on, and requeueing. Source it.

set -euo pipefail

CAN_GO_ON=75 # from chorus status
# How long the ranks get to save their rows. The scripts ask for their signal well before that.
STOP_SECONDS=60

MAX_REQUEUES=${CHORUS_MAX_REQUEUES:-20}
REQUEUES=${SLURM_RESTART_COUNT:-0}

say() {
  echo "chorus job $SLURM_JOB_ID: $*" >&2
}

refuse() {
  say "$@"
  exit 2
}

# Sets CHORUS, unless the user has: to the program on PATH, or else to that of this installation or
# checkout, whose own mpirun then comes first.
find_chorus() {
  local root
  root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
  if [[ -z ${CHORUS:-} ]] && ! CHORUS=$(type -P chorus); then
    if [[ $root == */share/chorus ]]; then
      CHORUS=${root%/share/chorus}/bin/chorus
      PATH=${CHORUS%/*}:$PATH
    else
      CHORUS=$root/build/release/chorus
      PATH=$root/.conda/bin:$PATH
    fi
  fi
  type -P "$CHORUS" >/dev/null ||
    refuse "there is no program $CHORUS; build it with scripts/run --version, or set CHORUS to its path"
}

# find_srun ADVICE: sets SRUN to the words that start a rank for each task.
find_srun() {
  # Without PMIx, srun starts independent copies that cannot reach each other.
  [[ $(srun --mpi=list 2>&1) == *pmix* ]] || refuse "this Slurm has no PMIx plugin, which srun needs; $1"
  # When one rank ends, the others get time to save their rows, and a frozen one is then killed.
  SRUN=(srun --mpi=pmix --kill-on-bad-exit=0 --wait=10)
  # Since Slurm 22.05, srun does not inherit this.
  [[ -z ${SLURM_CPUS_PER_TASK:-} ]] || SRUN+=("--cpus-per-task=$SLURM_CPUS_PER_TASK")
}

# Slurm also requeues by itself, after a preemption or a failed node.
check_requeues() {
  [[ $MAX_REQUEUES =~ ^(0|[1-9][0-9]{0,8})$ ]] || refuse "CHORUS_MAX_REQUEUES must be a whole number"
  ((REQUEUES <= MAX_REQUEUES)) || give_up
}

give_up() {
  say "not going on, as CHORUS_MAX_REQUEUES is $MAX_REQUEUES; submit the same command to finish"
  exit "$CAN_GO_ON"
}

# Slurm signals only this shell, which runs no trap while a command is in the foreground. Sets
# LAUNCHER_CODE, and SIGNAL if one came.
run_launcher() {
  local launcher timer=
  SIGNAL=
  # shellcheck disable=SC2329 # the traps call it
  stop_ranks() {
    [[ $SIGNAL == TERM ]] || SIGNAL=$1
    [[ -z $timer && -n ${launcher:-} ]] || return 0
    say "got SIG$1, so chorus is told to stop"
    # Both launchers pass USR1 on, whereas TERM makes them kill the ranks.
    kill -USR1 "$launcher" 2>/dev/null || true
    (sleep "$STOP_SECONDS" && kill -TERM "$launcher") &>/dev/null &
    timer=$!
    disown "$timer"
  }
  trap 'stop_ranks USR1' USR1
  trap 'stop_ranks TERM' TERM
  "$@" </dev/null &
  launcher=$!
  [[ -z $SIGNAL ]] || stop_ranks "$SIGNAL"
  # A trap ends the wait early, and bash remembers the code for the next one.
  while kill -0 "$launcher" 2>/dev/null; do wait "$launcher" || true; done
  LAUNCHER_CODE=0
  wait "$launcher" || LAUNCHER_CODE=$?
  trap '' USR1
  trap - TERM
  [[ -z $timer ]] || kill -KILL "$timer" 2>/dev/null || true
}

requeue() {
  # A job that was cancelled must stay so, and Slurm itself decides about one that it has preempted.
  local state
  state=$(scontrol show job "$JOB" | grep -om1 'JobState=[A-Z_]*') || true
  if [[ $SIGNAL == TERM || $state != JobState=RUNNING ]]; then
    say "Slurm has ended this run; unless it is requeued, submit the same command to finish"
    exit "$CAN_GO_ON"
  fi
  ((REQUEUES < MAX_REQUEUES)) || give_up
  say "requeueing, for time $((REQUEUES + 1)) of at most $MAX_REQUEUES"
  scontrol requeue "$JOB" || say "Slurm refuses to requeue; submit the same command to finish"
  exit "$CAN_GO_ON"
}

# describe FORMAT FILES...: what stat says of those that exist.
describe() {
  stat --dereference --format "$1" -- "${@:2}" 2>/dev/null || true
}

# has_begun OUTPUT FLAGS...: whether an earlier run of this submission has left rows of its own, which
# --overwrite must not drop. The first run notes the older job's files in OLDER_FILES.
has_begun() {
  local files
  files=$(describe '%n %i' "$1" "$1.journal")
  if ((REQUEUES == 0)); then
    if [[ -n $files && " ${*:2}" =~ \ --(overwrite|config) ]]; then echo "$files" >"$OLDER_FILES"; fi
    return 1
  fi
  [[ ! -f $OLDER_FILES || $(<"$OLDER_FILES") != "$files" ]]
}

# generate LAUNCHER... -- INPUT OUTPUT FLAGS...
generate() {
  local launcher=() again=() code=0 before
  while [[ $1 != -- ]]; do
    launcher+=("$1")
    shift
  done
  shift
  [[ $# -ge 2 && $1 != -* && $2 != -* ]] ||
    refuse "the arguments are INPUT OUTPUT [FLAGS of chorus generate], with the two files first"
  check_requeues
  local output=${2%/}
  OLDER_FILES=$output.slurm-$JOB
  if has_begun "$output" "${@:3}"; then again=(--no-overwrite); fi

  before=$(describe '%i %y' "$output.journal.lock" "$output.run.json")
  run_launcher "${launcher[@]}" "$CHORUS" generate "$@" "${again[@]}"

  if ((LAUNCHER_CODE == 2)); then
    code=2 # nothing was started
  elif [[ $(describe '%i %y' "$output.journal.lock" "$output.run.json") != "$before" ]]; then
    # A launcher may report a code of its own in place of the ranks'.
    "$CHORUS" status "$output" || code=$?
  elif [[ -n $SIGNAL ]] || ((LAUNCHER_CODE > 128 || LAUNCHER_CODE == CAN_GO_ON)); then
    code=$CAN_GO_ON
  elif ((LAUNCHER_CODE == 0 || LAUNCHER_CODE == 3)); then
    # The job was finished already, or mpirun has lost a node early, for which it exits with 0 too.
    "$CHORUS" status "$output" || code=$?
    if ((code != LAUNCHER_CODE)) || [[ ${#again[@]} == 0 && " ${*:3} " == *" --overwrite "* ]]; then
      code=$CAN_GO_ON
    fi
  else
    code=1 # it failed to start, so whatever is at OUTPUT is not its doing
  fi
  ((code != CAN_GO_ON)) || requeue
  rm -f -- "$OLDER_FILES"
  exit "$code"
}

# The plain id of an array's last task stands for the whole array.
JOB=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
find_chorus
