"""A command's output, read as it comes and kept within bounds."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mutirao.core.text import decode, without_colours

MAX_LOG_BYTES = 8 << 20
_PIPE_READS = 17  # enough to empty a pipe of the largest size that a process can ask for


class Output:
    """Holds the head and the tail. What lies between goes to a log, up to a limit, and then nowhere."""

    def __init__(self, keep: int, log: Path | None = None, log_inside: str = "") -> None:
        self._log_path, self._log_inside, self.keep = log, log_inside, keep
        self._log: BinaryIO | None = None
        self._logged = 0
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        self.ended = asyncio.Event()  # every process that could write to it has gone

    @property
    def data(self) -> bytes | None:
        """All of it, unless it outgrew what is kept."""
        return bytes(self._head + self._tail) if self._size <= self.keep else None

    @property
    def log(self) -> Path | None:
        return self._log_path if self._log else None

    def take(self) -> str:
        """The text since it was last taken."""
        if (data := self.data) is not None:
            text = decode(data)
        else:
            whole = "all" if self._logged < MAX_LOG_BYTES else f"the first {MAX_LOG_BYTES >> 20} MiB"
            left_out = self._size - self.keep
            where = f"; {whole} of the output is in {self._log_inside}" if self._log else ""
            gap = f"\n[... {left_out:,} bytes left out{where} ...]\n"
            text = decode(bytes(self._head)) + gap + decode(bytes(self._tail))
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        return without_colours(text)

    def ignore_the_rest(self) -> None:
        """A process left in the background still needs a reader, or its next write would kill it."""
        self._logged = MAX_LOG_BYTES
        self._close_log()

    def close(self) -> None:
        self.ended.set()
        self._close_log()

    def _close_log(self) -> None:
        if self._log:
            self._log.close()

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._logged < MAX_LOG_BYTES and (self._log or self._size > self.keep):
            self._spill(chunk)
        room = self.keep // 3 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self.keep)]

    def _spill(self, chunk: bytes) -> None:
        if self._log_path is None:
            return
        with suppress(OSError):  # on a full disk the head and tail still serve
            if self._log is None:
                self._log = self._log_path.open("wb", buffering=0)
                chunk = bytes(self._head + self._tail) + chunk
            self._logged += self._log.write(chunk[: MAX_LOG_BYTES - self._logged])


class PipedOutput(Output):
    """Read from a named pipe on the host."""

    def __init__(self, fifo: Path, keep: int, log: Path, log_inside: str) -> None:
        super().__init__(keep, log, log_inside)
        os.mkfifo(fifo)
        self._pipe = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def drain(self) -> None:
        for _ in range(_PIPE_READS):
            if self.ended.is_set() or not self._read():
                return

    def take(self) -> str:
        self.drain()
        return super().take()

    def close(self) -> None:
        if not self.ended.is_set():
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
        super().close()

    def _read(self) -> bool:
        try:
            chunk = os.read(self._pipe, 1 << 16)
        except BlockingIOError:
            return False
        if chunk:
            self.feed(chunk)
        else:
            self.close()
        return bool(chunk)
