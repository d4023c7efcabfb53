"""What a worker does with memory that it has freed: it keeps it while it works, and gives it back when idle."""

import ctypes

import pyarrow as pa

_LIBC = ctypes.CDLL(None)


def keep_freed_memory() -> None:
    """glibc hands large arrays back to the system, and every round would then fault its own in again."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(_LIBC, "mallopt", None):
        mallopt(trim_threshold, 256 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def return_freed_memory() -> None:
    pa.default_memory_pool().release_unused()
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)
