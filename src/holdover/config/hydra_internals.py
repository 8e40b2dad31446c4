"""All that Holdover takes from Hydra's private modules, which is why Hydra is held below 1.4."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import OmegaConf

from holdover.errors import UserError
from holdover.formats.text import read_text
from holdover.runs.parsing import check_yaml
from holdover.trees import flatten

__all__ = ["Hydra", "group_options", "hydra_context", "new_hydra", "users_files"]

_ABOVE_THE_FIRST_KEY = re.compile(r"(?:[ \t]*(?:#.*|---.*|%.*)?\r?\n)*(?:#.*)?")
_PACKAGE = re.compile(r"^(?:---)?[ \t]*#[ \t]*@package[ \t]+(\S+)", re.MULTILINE)


class _UserFolder(FileConfigSource):
    """Reads the user's config files in place of Hydra's own reader.

    That one sees `# @package` only on a file's first line, and expands aliases without limit.
    """

    @staticmethod
    def scheme() -> str:
        return "holdover"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        text = read_text(path, "config")
        try:
            check_yaml(text)
            config = OmegaConf.create(text)
        except (ValueError, yaml.YAMLError) as error:
            raise UserError(f"{path}: {' '.join(str(error).split())}") from error
        header = _ABOVE_THE_FIRST_KEY.match(text)
        package = _PACKAGE.search(text, 0, header.end() if header else 0)
        return ConfigResult(
            config=config,
            path=f"{self.scheme()}://{self.path}",
            provider=self.provider,
            header={"package": package and package[1]},
        )


def group_options(hydra: Hydra, group: str) -> list[str]:
    """Asks the repository, because the loader's method first copies every config in memory."""
    loader: Any = hydra.config_loader
    return loader.repository.get_group_options(group)


def users_files(hydra: Hydra, primary: str, choices: Sequence[str]) -> dict[str, list[str]]:
    """Each of the user's files that these choices bring in, with the keys that it sets."""
    loader: Any = hydra.config_loader
    source = next((each for each in loader.get_sources() if isinstance(each, _UserFolder)), None)
    if source is None:
        return {}
    files = {}
    for each in loader.compute_defaults_list(primary, [*choices], RunMode.RUN).defaults:
        if source.is_config(each.config_path):
            entries: Any = OmegaConf.to_container(source.load_config(each.config_path).config)
            files[each.config_path] = [*flatten(entries, each.package and f"{each.package}.")]
    return files


def hydra_context(hydra: Hydra) -> HydraContext:
    """What a sweeper is set up with. It has no callbacks, since they have no part in a run."""
    return HydraContext(hydra.config_loader, Callbacks())


def new_hydra(built_in: Path, users: Path | None) -> Hydra:
    """A Hydra of our own, so that the caller may have initialised the global one, or call twice."""
    search_path = create_config_search_path(f"file://{built_in}")
    if users is not None:
        SourcesRegistry.instance().register(_UserFolder)
        # It goes in front, so that a built-in option added later cannot hide the user's own.
        search_path.prepend("command-line", f"{_UserFolder.scheme()}://{users}")
    if version.getbase() is None:
        version.setbase("1.3")
    return Hydra("holdover", ConfigLoaderImpl(search_path))
