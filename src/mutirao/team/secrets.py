"""Finding credentials in what a change adds. Nothing here uses the network."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice

lazy from kingfisher_sdk import Scanner

from mutirao.core.changes import FileChange
from mutirao.core.text import SECRET_REMOVED

_SECONDS_A_FILE = 60
# Kingfisher reports this id only beside its secret half.
_AWS_KEY_ID = re.compile(rb"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b(?<!EXAMPLE)")


@dataclass(frozen=True)
class Secret:
    path: str
    line: int
    rule: str
    value: str


class SecretScanner:
    """Kingfisher takes seconds to load, so it does that in a thread while the check and QA run."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "secrets")
        self._scanner: Future[Scanner] | None = None

    def warm(self) -> Future[Scanner]:
        if self._scanner is None or (self._scanner.done() and self._scanner.exception()):
            self._scanner = self._thread.submit(load_scanner)
        return self._scanner

    async def scan(self, files: Sequence[FileChange]) -> list[Secret]:
        scanner = await asyncio.shield(asyncio.wrap_future(self.warm()))
        return await asyncio.wrap_future(self._thread.submit(_scan, scanner, files))

    async def redact(self, *texts: str) -> list[str]:
        """They are scanned together, since one may hold what shows a word in another to be a secret."""
        whole = "\n".join(texts)
        found = await self.scan([FileChange("", None, whole.encode())])
        encoded = {secret.line for secret in found if secret.value not in whole}
        lines = (SECRET_REMOVED if number in encoded else line for number, line in enumerate(whole.split("\n"), 1))
        redacted = ["\n".join(islice(lines, text.count("\n") + 1)) for text in texts]
        for secret in found:
            redacted = [text.replace(secret.value, SECRET_REMOVED) for text in redacted]
        return redacted


@cache
def load_scanner() -> Scanner:
    return Scanner()  # with no detection policy, it honours no inline suppression


def _scan(scanner: Scanner, files: Sequence[FileChange]) -> list[Secret]:
    def secrets_in(path: str, content: bytes) -> list[Secret]:
        found = [
            Secret(path, finding.location["line"], finding.rule_id.rpartition(".")[2], finding.secret)
            for finding in scanner.scan(content, timeout=_SECONDS_A_FILE)
            if finding.visible and finding.confidence != "low"
        ]
        for key in _AWS_KEY_ID.finditer(content):
            found.append(Secret(path, content.count(b"\n", 0, key.start()) + 1, "aws-access-key-id", key[0].decode()))
        return found

    added = []
    for file in files:
        if found := secrets_in(file.path, file.new or b""):
            before = {secret.value for secret in secrets_in(file.path, file.old or b"")}
            added += [secret for secret in found if secret.value not in before]
    return added
