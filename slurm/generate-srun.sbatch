#!/usr/bin/env bash
# Runs chorus generate under srun, with a rank for each task. It requeues itself ahead of the time
# limit and after a lost rank, and goes on from where it was. See docs/slurm.md.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --cpus-per-task 4 --gpus-per-node 8 --time 4:00:00 \
#       slurm/generate-srun.sbatch INPUT OUTPUT --model MODEL --tp 8
#
#SBATCH --job-name=chorus
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Slurm runs a copy of this script, so it is asked where the original is.
script=$(scontrol show job "${SLURM_JOB_ID:?submit this script with sbatch}" | sed -n 's/^ *Command=//p')
# shellcheck source=slurm/job.sh
source "${CHORUS_SLURM_DIR:-$(dirname "${script%%.sbatch*}")}/job.sh" ||
  { echo "keep job.sh beside this script, or set CHORUS_SLURM_DIR to its folder" >&2 && exit 2; }

find_srun "submit generate-mpirun.sbatch"
generate "${SRUN[@]}" -- "$@"
