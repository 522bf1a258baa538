#!/usr/bin/env bash
# Runs chorus serve under srun, with a rank for each task, for clients on any node. Once it is
# ready, its address and key are in chorus-JOB.env, which only you can read. See docs/slurm.md.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --cpus-per-task 4 --gpus-per-node 8 --time 4:00:00 \
#       slurm/serve.sbatch --model MODEL --tp 8
#
# A second run would serve the first weights again, which a trainer would not notice.
#SBATCH --no-requeue
#SBATCH --job-name=chorus-serve
#SBATCH --signal=B:USR1@120

# Slurm runs a copy of this script, so it is asked where the original is.
script=$(scontrol show job "${SLURM_JOB_ID:?submit this script with sbatch}" | sed -n 's/^ *Command=//p')
# shellcheck source=slurm/job.sh
source "${CHORUS_SLURM_DIR:-$(dirname "${script%%.sbatch*}")}/job.sh" ||
  { echo "keep job.sh beside this script, or set CHORUS_SLURM_DIR to its folder" >&2 && exit 2; }

# Long responses take minutes to finish.
STOP_SECONDS=600
SERVER_FILE=${CHORUS_SERVER_FILE:-chorus-$JOB.env}

# Rank 0, which listens, is on the job's first node.
first_node_address() {
  local node
  node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
  scontrol show node "$node" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p'
}

# write_server_file HOST PORT
write_server_file() {
  local host=$1
  if [[ $host == 0.0.0.0 || $host == '[::]' ]]; then
    host=$(first_node_address)
    [[ $host != *:* ]] || host=[$host]
  fi
  printf 'export %s=%q\n' CHORUS_URL "http://$host:$2" CHORUS_API_KEY "$CHORUS_API_KEY" \
    OPENAI_BASE_URL "http://$host:$2/v1" OPENAI_API_KEY "$CHORUS_API_KEY" >"$draft" &&
    mv -fT -- "$draft" "$SERVER_FILE" &&
    say "serving at http://$host:$2; source $SERVER_FILE for the address and the key"
}

# Passes the ranks' messages on to the log, and watches for the one that says where they listen.
relay_messages() {
  local line
  trap '' TERM USR1
  while IFS= read -r line || [[ -n $line ]]; do
    printf '%s\n' "$line" >&2
    if [[ -f $draft && $line =~ ^serving\ +http://([^ ]+):([0-9]+) ]]; then
      write_server_file "${BASH_REMATCH[@]:1}" || say "cannot write $SERVER_FILE"
    fi
  done
}

for word in "$@"; do
  [[ $word != --api-key && $word != --api-key=* ]] ||
    refuse "other users can see a job's arguments; set CHORUS_API_KEY to a new key, or leave it unset"
done
find_srun "start chorus serve with mpirun"
CHORUS_API_KEY=${CHORUS_API_KEY:-$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')}
export CHORUS_API_KEY

# No client may take an older server's file for ours. mktemp's files are for their owner only.
{ rm -f -- "$SERVER_FILE" && draft=$(mktemp -- "$SERVER_FILE.XXXXXX"); } ||
  refuse "cannot write $SERVER_FILE; set CHORUS_SERVER_FILE to another path"
# If the draft is gone, it has become the file.
trap 'rm -- "$draft" 2>/dev/null || rm -f -- "$SERVER_FILE"' EXIT

exec 3> >(relay_messages)
relay=$!
# Any free port, since jobs may share a node. Later flags override these.
run_launcher "${SRUN[@]}" --export=ALL "$CHORUS" serve --host 0.0.0.0 --port 0 "$@" 2>&3 3>&-
exec 3>&-
wait "$relay" || true

# srun reports a killed rank's signal in place of rank 0's code.
exit $((LAUNCHER_CODE > 128 ? CAN_GO_ON : LAUNCHER_CODE))
