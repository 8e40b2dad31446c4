"""A stand-in for Hydra's Optuna sweeper, which minimises by default and crashes on NaN."""

import json
import math
from pathlib import Path

from halving import Halving


class LikeOptuna(Halving):
    def __init__(self, direction):
        self.pick = {"minimize": min, "maximize": max}[direction]

    def sweep(self, arguments):
        trials = ["x=0.9", "x=0.3", "x=2.0", "x=0.6"]
        jobs = self.launcher.launch([[*arguments, trial] for trial in trials], initial_job_idx=0)
        heard = dict(zip(trials, (job.return_value for job in jobs), strict=True))
        if any(map(math.isnan, heard.values())):
            raise ValueError("Trial failed, because the objective function returned nan.")
        best = self.pick(heard, key=heard.get)
        Path(self.config.hydra.sweep.dir, "best.json").write_text(json.dumps(best))
