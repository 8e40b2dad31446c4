"""A user's own search: two seeds, and then the better one's successor but one."""

import json
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


class Halving(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.config = config
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments):
        def scores(seeds, first):
            jobs = [[*arguments, f"seed={seed}"] for seed in seeds]
            return [job.return_value for job in self.launcher.launch(jobs, initial_job_idx=first)]

        heard = scores([0, 1], 0)
        heard += scores([heard.index(max(heard)) + 2], 2)
        Path(self.config.hydra.sweep.dir, "heard.json").write_text(json.dumps(heard))


class EachValue(Halving):
    """Reads its arguments by Hydra's grammar, as the plugins do."""

    def sweep(self, arguments):
        overrides = OverridesParser.create().parse_overrides(arguments)
        (jobs,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
        self.launcher.launch(jobs, initial_job_idx=0)
