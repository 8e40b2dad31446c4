"""The LeNet and ConvNet training steps beside eager PyTorch's on the CPU: batch 64, 28x28.

.venv/bin/python experiments/benchmarks/cnn_step_speed.py .venv-peers/bin/python
"""

import argparse
import json

from harness.recording import record
from harness.step_timing import against_torch, task_of, training_turn

SETTINGS = ("experiment=digits", "data.size=28", "optimizer=nesterov", "schedule=fixed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has PyTorch")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    ours = {
        name: training_turn(task_of(*SETTINGS, f"model={name}", "schedule.base_lr=0.001"))
        for name in ("lenet", "convnet")
    }
    results = against_torch(arguments.python, "torch_cnn_step.py", ours, arguments.rounds)
    print(json.dumps(results, indent=2))
    record("cnn_step_speed", results)


if __name__ == "__main__":
    main()
