import os

import jax
from jax._src.compilation_cache import compress_executable

from holdover.machine.compiled_code import drop_torn_entries, keep_compiled_code


def test_a_torn_entry_is_dropped_by_the_next_run_even_if_it_was_whole_before(tmp_path):
    def entries():
        drop_torn_entries(tmp_path)
        return sorted(path.name for path in tmp_path.glob("*-cache"))

    for name in "whole", "torn", "timeless":
        (tmp_path / f"{name}-cache").write_bytes(compress_executable(bytes(range(256))))
    for name in "whole", "torn":
        (tmp_path / f"{name}-atime").write_bytes(bytes(8))
    assert entries() == ["torn-cache", "whole-cache"]
    os.truncate(tmp_path / "torn-cache", 100)
    assert entries() == ["whole-cache"]


def test_the_folder_is_set_for_this_process_and_not_for_its_children(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr(jax.config, "update", (settings := {}).__setitem__)
    environment = dict(os.environ)
    keep_compiled_code(tmp_path)
    assert settings["jax_compilation_cache_dir"].startswith(str(tmp_path / "compiled"))
    assert dict(os.environ) == environment


def test_only_its_owner_can_read_the_folder_even_if_others_could_before(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    (tmp_path / "compiled").mkdir(0o755)
    keep_compiled_code(tmp_path)
    folders = [tmp_path / "compiled", *(tmp_path / "compiled").iterdir()]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700, 0o700]
