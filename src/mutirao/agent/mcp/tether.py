"""A program that runs a stdio server, and ends its process group once the engine's end of stdin closes.

The kernel closes that pipe however the engine dies, and a busy or careless server would not notice.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

_GRACE_SECONDS = 0.5


def main(command: list[str]) -> None:
    server = subprocess.Popen(command)
    os.close(1)  # so that the engine sees the server's output end
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hangup = select.poll()
    hangup.register(0, select.POLLHUP)  # which takes none of the server's input
    while server.poll() is None and not hangup.poll(500):
        pass
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE_SECONDS)
        os.killpg(os.getpid(), ending)  # the SDK starts us as the leader of a new group


if __name__ == "__main__":
    main(sys.argv[1:])
