#!/usr/bin/env bash
# Both papers on a Slurm cluster. Usage: sbatch scripts/reproduce.sbatch DATA_ROOT OUTPUT [OPTIONS]
# The jobs share the work through OUTPUT, so the array may have any size. If they reach their time
# limit, submit the same line again.
#SBATCH --job-name=dehaze
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=24:00:00
set -euo pipefail

exec dehaze reproduce --profile paper --data-root "$1" -o "$2" --limit yoly=50 "${@:3}"
