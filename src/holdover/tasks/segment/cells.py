"""The table of `predict --cells`: a row for each connected object in a predicted mask."""

from collections.abc import Sequence

import numpy as np

from holdover.errors import UserError, suggest


def nucleus_among(classes: Sequence[str], named: str | None) -> int | None:
    """The nucleus's class, or None where objects have one class and so no parts to compare."""
    parts = classes[1:]
    if named is not None and named not in parts:
        raise UserError(f"--nucleus: no class of objects is {named}; {suggest(named, parts)}")
    if len(parts) < 2:
        return None
    found = [named] if named else [name for name in parts if "nucle" in name.casefold()]
    if len(found) != 1:
        raise UserError(f"--cells: say by --nucleus which of {', '.join(parts)} is the nucleus")
    return classes.index(found[0])


def cell_columns(
    mask: np.ndarray, classes: Sequence[str], nucleus: int | None
) -> dict[str, Sequence[object]]:
    """A cell is a connected region of all classes but the first. Areas and places are in pixels."""
    from scipy import ndimage

    cells, count = ndimage.label(mask > 0, structure=np.ones((3, 3)))
    numbers, kinds = np.arange(1, count + 1), len(classes)
    pixels = np.bincount((cells * kinds + mask).ravel(), minlength=(count + 1) * kinds)
    by_class = pixels.reshape(-1, kinds)[1:]
    areas = by_class.sum(1)
    y, x = np.reshape(ndimage.center_of_mass(mask > 0, cells, numbers), (count, 2)).round(1).T
    rim = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    columns = {"cell": numbers, "x": x, "y": y, "at_edge": np.isin(numbers, rim), "area": areas}
    columns |= {f"area_{name}": by_class[:, k] for k, name in enumerate(classes) if k}
    table: dict[str, Sequence[object]] = {name: own.tolist() for name, own in columns.items()}
    if nucleus is not None:
        inner = by_class[:, nucleus].tolist()
        pairs = zip(inner, (areas - inner).tolist(), strict=True)
        table["nucleus_to_cytoplasm"] = [own / rest if rest else None for own, rest in pairs]
    return table
