"""Sweeps. A Hydra sweeper proposes jobs; they are checked, stored as a plan, and launched from it.

proposals   overrides -> batches of jobs         launchers   which engine, with which settings
checks      mistakes, found before any job       pool        joblib's workers
plan        sweep.json                           cluster     submitit's executors
driver      start and resume                     slots       one loop over both engines
summary     what the sweep prints                shares      cores and GPUs for each slot
job         what a worker does
"""
