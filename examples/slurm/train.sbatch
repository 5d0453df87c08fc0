#!/bin/bash
# Trains until the run is done, through preemptions, failed nodes and time limits. Arguments are `diptych train`'s:
#
#   sbatch --nodes=4 train.sbatch --model ViT-B-32 --train-data 'cc3m/{00000..00331}.tar' --warmup 2000
#
#SBATCH --job-name=clip
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --output=%x_%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
# Five minutes before the time limit, every rank gets SIGUSR1, on which they save.
#SBATCH --signal=USR1@300

# A requeued job keeps its id, and so finds its own run. --wait ends a frozen rank once the others have given up on it.
srun --wait=600 "${DIPTYCH:-diptych}" train --name "$SLURM_JOB_NAME-$SLURM_JOB_ID" --resume latest "$@"
status=$?

if [ "$status" -eq $((128 + $(kill -l USR1))) ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
