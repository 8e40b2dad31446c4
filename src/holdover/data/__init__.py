"""Images from files to arrays: sources, the decode cache and splits. Internal; imports no JAX."""

from holdover.data.archives import npz
from holdover.data.dataset import ImageData, Split, prepare
from holdover.data.files import find_images
from holdover.data.folders import folder
from holdover.data.images import open_image
from holdover.data.memory import arrays
from holdover.data.preprocessing import Preprocessing, convert_arrays
from holdover.data.source import Source
from holdover.data.standard import cifar10, digits, fashion_mnist, mnist
from holdover.data.tables import table

__all__ = [
    "ImageData",
    "Preprocessing",
    "Source",
    "Split",
    "arrays",
    "cifar10",
    "convert_arrays",
    "digits",
    "fashion_mnist",
    "find_images",
    "folder",
    "mnist",
    "npz",
    "open_image",
    "prepare",
    "table",
]
