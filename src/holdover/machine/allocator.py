"""Tells glibc to keep the memory that a compiled step frees.

XLA allocates a step's scratch memory anew on each call. glibc hands so large a block straight back
to the kernel, and the next step pays a page fault for every 4 KB of it.
"""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
# In bytes. The heap can fragment into a few copies of the scratch, so its size is capped. The cap
# lies above the 0.76 GB that a ResNet-18 needs for 32 images of 128x128.
LARGEST_KEPT = 2**30


def keep_freed_memory() -> bool:
    """Changes the whole process, and says whether it did. Call it before JAX first uses a device.

    Threads that have already allocated keep their own arenas, which hold no block over 64 MB.
    It does nothing with another C library, or where the user has tuned malloc.
    """
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        f"MALLOC_{name}" in os.environ
        for name in ("ARENA_MAX", "MMAP_MAX_", "MMAP_THRESHOLD_", "TRIM_THRESHOLD_")
    )
    if is_tuned or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # An old glibc refuses the first setting, and the others are of no use without it.
    settings = (M_MMAP_THRESHOLD, LARGEST_KEPT), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)
    return all(mallopt(*setting) for setting in settings)
