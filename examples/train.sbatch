#!/bin/bash
# Trains on two machines of four GPUs, with a process for each GPU:
#
#   sbatch examples/train.sbatch DATA MODEL [flags of costate train]
#
# Five minutes before the time is up, the run saves itself. Submit it again with --resume.
#SBATCH --job-name=costate
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=02:00:00
#SBATCH --signal=TERM@300
set -eu

# Every task sees all the GPUs of its machine, so NCCL can use the links between them. Slurm 22.05
# and 23.02 do not pass --cpus-per-task on to srun.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${COSTATE:-build/bin/costate}" train "$1" --out "$2" --devices "${DEVICES:-cuda}" "${@:3}"
