#!/usr/bin/env bash
# One shard for each task of an array. The arguments go to `conform run`:
#
#   job=$(sbatch --parsable ci/slurm.sbatch --backend ggml:CUDA0 --lib llama.cpp/build --expect-device H100)
#   sbatch --dependency="afterany:$job" --wrap "conform merge conform-$job/shard-*.json --json report.json --baseline known.toml"
#
#SBATCH --job-name=conform
#SBATCH --array=1-4
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

folder=conform-$SLURM_ARRAY_JOB_ID
mkdir -p "$folder"
# A task that was preempted goes on where it stopped.
exec conform run "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
  --json "$folder/shard-$SLURM_ARRAY_TASK_ID.json" --resume
