"""Sweeps. A sweeper proposes jobs; they are checked, stored as a plan, and launched from it.

Planning                                         Running
composing      overrides -> each job's config    driver      start, resume, and what is printed
proposals      the first round, by any sweeper   launchers   which engine, with which options
until_decided  seeds in rounds                   supervisor  one loop over the local engines
search         Optuna's trials                   pool        joblib's workers
checks         mistakes in a sweep or a resume   cluster     submitit's executors
                                                 arrays      the jobs that Slurm has
                                                 slurm       its commands and rules
plan           sweep.json                        job         a worker, with its cores and GPUs
scores         a job's score, and pruning        evaluation  `holdover eval SWEEP`
choices        objects from Python, by name      python      `holdover.sweep` and `resume`
"""
