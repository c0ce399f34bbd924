"""A worker process keeps the memory that it frees, for as long as it is busy.

glibc would give a large batch's pages back to the system, and fault them in again for the next
batch. For batches of images that takes longer than making them. Other C libraries ignore all this.
"""

import ctypes

# glibc's own thresholds grow to an eighth of these.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(256 << 20), "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
IDLE_SECONDS = 1.0


def release() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
