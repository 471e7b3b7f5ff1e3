"""Live within `ulimit -v`, which counts what threads and allocators reserve and never use."""

import os
import sys

_BYTES_PER_THREAD = 512 << 20
_M_ARENA_MAX = -8


def thread_limit() -> int | None:
    """Return how many threads each library may start, or None if address space is no concern."""
    if sys.platform != "linux":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return None
    return max(1, min(limit // _BYTES_PER_THREAD, len(os.sched_getaffinity(0))))


def reserve_little() -> None:
    """Under a limit, set up this process and its workers. Call it before NumPy or Arrow loads."""
    if threads := thread_limit():
        import ctypes

        # Arrow's own allocator reserves 1 GB at once, and glibc's 64 MB for each thread.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        os.environ.setdefault("MALLOC_ARENA_MAX", "2")
        if set_malloc_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_malloc_option(_M_ARENA_MAX, 2)
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
