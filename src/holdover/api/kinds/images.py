"""The steps of building a Task that all image tasks take."""

from holdover.api.config.images import ImageConfig
from holdover.core import devices
from holdover.data import ImageData, Split
from holdover.errors import UserError
from holdover.tasks.feed import Feed, fits_on_device
from holdover.tasks.gradient import Placement

RESUME_KEYS = ("data.path", "data.labels", "devices")


def placement_for(config: ImageConfig) -> Placement:
    """By default, across as many devices as share a batch evenly."""
    present, batch_size = devices.siblings(), config.batch_size
    count = config.devices or max(n for n in range(1, len(present) + 1) if batch_size % n == 0)
    if count > len(present):
        raise UserError(f"devices: JAX sees {len(present)}, not {count}; lower it")
    if batch_size % count:
        raise UserError(f"batch_size: {batch_size} is no multiple of devices={count}; change one")
    return Placement.across(present[:count])


def feed_for(config: ImageConfig, train: Split, placement: Placement) -> Feed:
    resident = fits_on_device(train, placement)
    return Feed(train, config.batch_size, config.seed, placement, resident=resident)


def describe_images(data: ImageData) -> str:
    sides = {"train": data.train, "val": data.val, "test": data.test}
    counts = ", ".join(f"{len(split):,} {side}" for side, split in sides.items() if split)
    return f"{'x'.join(map(str, data.preprocessing.shape))} images ({counts})"


def refuse_new_data() -> None:
    raise UserError(
        "data.path: the images, labels or split are not those that the run began with; "
        "point data.path at the original data, or train a new run"
    )
