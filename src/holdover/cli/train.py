"""Train a new run.

examples:
  holdover train                                   hindsight replay on FetchReach
  holdover train experiment=pendulum agent=sac schedule=cosine
  holdover train experiment=gym env.id=Hopper-v5 --cfg job      list every key
"""

import argparse
from pathlib import Path

from holdover.cli.arguments import add_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, "experiment=pendulum, agent=sac or seed=1, in Hydra's grammar")
    parser.add_argument(
        "--config-dir", "-cd", metavar="DIR", help="a folder of your own config groups and modules"
    )
    parser.add_argument("--cfg", "-c", choices=("job",), help="print the config, and do not train")


def run(arguments: argparse.Namespace) -> None:
    import yaml

    from holdover.api.config.compose import compose
    from holdover.api.config.schema import validate
    from holdover.api.kinds import kind_of
    from holdover.api.training import start

    config_dir = Path(arguments.config_dir).resolve() if arguments.config_dir else None
    entries = compose(arguments.overrides, config_dir)
    if arguments.cfg:
        config = validate(kind_of(entries).schema, entries)
        print(yaml.safe_dump(config.plain(), sort_keys=False, allow_unicode=True), end="")
    else:
        start(entries, {}, config_dir=config_dir)
