defaults:
  - submitit_slurm

partition: gpu
timeout_min: 60
