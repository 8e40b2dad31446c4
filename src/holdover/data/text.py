from holdover.formats.text import read_text  # noqa: F401
