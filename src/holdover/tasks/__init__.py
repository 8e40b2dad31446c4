"""What a task of your own is made of. docs/tasks.md shows how the parts fit together.

Each subfolder is one built-in task, which uses the same parts. The subfolders are internal.
"""

from holdover.config.common import RunConfig
from holdover.config.objects import recorder
from holdover.config.parts import Part as Custom
from holdover.config.schema import Section
from holdover.core.randomness import key_for, seed_for
from holdover.core.task import IterationLog, Predictions, State, Task, Workload
from holdover.export.files import Inference, Weights
from holdover.runs.metrics import Metric
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.gradient import GradientConfig, gradient_task
from holdover.tasks.run import Answer, Run
from holdover.tasks.spec import Context, Setup, TaskSpec

__all__ = [
    "Answer",
    "Context",
    "Custom",
    "Evaluation",
    "GradientConfig",
    "Inference",
    "IterationLog",
    "Metric",
    "Predictions",
    "Run",
    "RunConfig",
    "Section",
    "Setup",
    "State",
    "Task",
    "TaskSpec",
    "Weights",
    "Workload",
    "gradient_task",
    "key_for",
    "recorder",
    "seed_for",
]
