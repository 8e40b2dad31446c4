"""Keeps compiled code on the disk, so that the next command need not compile it again."""


def keep_compiled_code() -> None:
    """Imports JAX, so call it only for a command that computes."""
    from holdover.data.files import cache_folder
    from holdover.machine import compiled_code

    compiled_code.keep_compiled_code(cache_folder())
