"""Hopper's own instructions, which NVIDIA's driver takes in a PTX binary but not in OpenCL C.

`kernels/common/warpgroups.cl` writes them as comments. The program is built once for its PTX, and then from that.
"""

import re

from app.checker.launch.backend import BuildError

# What such a kernel may declare, of the chip's 227 KiB. Through OpenCL C, the driver allows 48.
LOCAL_MEMORY_BYTES = 200 * 1024
_TARGET = re.compile(rb"^\.target sm_90\b", re.MULTILINE)
_COMMENT = b"// sm_90a: "


def retarget(ptx: bytes) -> bytes:
    """The same program for `sm_90a`, with its comments made instructions."""
    retargeted, count = _TARGET.subn(b".target sm_90a", ptx)
    if not count:
        raise BuildError("the device is not of the Hopper architecture")
    return retargeted.replace(_COMMENT, b"")
