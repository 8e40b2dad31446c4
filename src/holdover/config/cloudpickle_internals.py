"""The one private name of cloudpickle that Holdover uses."""

from types import CodeType

from cloudpickle.cloudpickle import _extract_code_globals


def global_names(code: CodeType) -> list[str]:
    """The globals that the code uses. `co_names` would mix them with attributes such as `.seed`."""
    return list(_extract_code_globals(code))
