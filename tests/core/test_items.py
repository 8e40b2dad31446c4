import tracemalloc

import numpy as np
import pytest

from holdover.core.items import open_item, read_item, to_device, write_item

VALUES = 5_000_000


def filled(share):
    column = np.zeros(VALUES, np.float32)
    column[: int(share * VALUES)] = np.random.default_rng(0).random(int(share * VALUES))
    return column


def test_a_write_makes_no_copy_of_an_array(tmp_path):
    column = filled(1)
    tracemalloc.start()
    write_item(tmp_path / "item", {"column": column})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < column.nbytes / 2


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_the_empty_part_of_a_replay_takes_no_room_and_all_comes_back(share, tmp_path):
    column = filled(share)
    write_item(tmp_path / "item", {"column": column})
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert stored < (share + 0.01) * column.nbytes
    np.testing.assert_array_equal(read_item(tmp_path / "item")["column"], column)


@pytest.mark.parametrize(
    "shape", [(3 * VALUES + 1,), (VALUES // 20 + 1, 61), (3, VALUES), (), (5,)]
)
def test_an_array_reaches_the_device_whole_though_it_is_read_in_blocks(shape, tmp_path):
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    write_item(tmp_path / "item", {"array": array})
    with open_item(tmp_path / "item") as stored:
        assert np.array_equal(to_device(stored["array"]), array)


@pytest.mark.parametrize("share", [0, 1])
def test_orbax_restores_an_item_of_several_chunks_and_knows_its_shapes(share, tmp_path):
    import orbax.checkpoint as ocp

    column = filled(share)
    arrays = {"first": np.array(True), "wide": {"a": np.stack([column] * 4)}, "last": column[:3]}
    write_item(tmp_path / "item", arrays)
    np.testing.assert_equal(ocp.PyTreeCheckpointer().restore(tmp_path / "item"), arrays)
    described = ocp.PyTreeCheckpointer().metadata(tmp_path / "item").item_metadata
    assert described["wide"]["a"].shape == (4, VALUES)
