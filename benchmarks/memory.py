"""Peak resident memory."""

import resource
import sys
from pathlib import Path


def peak_mebibytes() -> float:
    if sys.platform == "linux":
        # Here ru_maxrss starts at the parent's peak, which would hide a smaller one of our own.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
