"""Sweeps. A sweeper proposes jobs; they are checked, stored as a plan, and launched from it.

Planning                                         Running
composing      overrides -> a job's config       driver       start and resume
grid           every combination, and the limit  launchers    which engine, with which options
until_decided  seeds in rounds, by `sequential`  supervisor   one loop over both engines
search         trials, `sampling` and `pruning`  pool         joblib's workers
plugins        any other Hydra sweeper           cluster      submitit's executors, with `slurm`
proposals      the plan for the first round      allocation   cores and GPUs for each worker
checks         mistakes, found before any job    job          what a worker does
plan           sweep.json                        summary      what the sweep prints
scores         a job's score, and task           evaluation   `holdover eval SWEEP`, with `folds`
amendments     what a resume may change
"""
