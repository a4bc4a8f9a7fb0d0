"""A handle that stays with one process, whose id may be reused, and becomes readable once it has ended.

The standard library has these calls only where Python was built for Linux 5.3 or later, which conda's is not.
"""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None, use_errno=True)
_SEND_SIGNAL, _OPEN = 424, 434  # the same on x86, Arm, RISC-V, POWER and s390


@contextmanager
def opened(pid: int) -> Iterator[int]:
    handle = _syscall(_OPEN, pid, 0)
    try:
        yield handle
    finally:
        os.close(handle)


def kill(handle: int) -> None:
    _syscall(_SEND_SIGNAL, handle, signal.SIGKILL, 0, 0)


def _syscall(*arguments: int) -> int:
    result: int = _LIBC.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
