"""Keeping a preview up, and showing what its app prints."""

import asyncio
from contextlib import AsyncExitStack, suppress

from mutirao.cli.terminal import Terminal
from mutirao.sandbox.door import Door
from mutirao.service import previews
from mutirao.service.app import App


async def serve(app: App, task: str | None, repo: str | None, port: int, start: str | None) -> int:
    """Until it is interrupted, or the app ends."""
    out = Terminal()
    async with AsyncExitStack() as stack:
        door = await stack.enter_async_context(Door.open(port=port))
        with out.busy("Starting the app"):
            preview = await stack.enter_async_context(previews.preview(app, door, task, repo, start=start))
        out.spans(
            f"{preview.commit[:12]} is running at ",
            (preview.url, "bold"),
            ". Ctrl-C stops it. An address that the app prints works only inside its sandbox.",
        )
        output, ended = preview.process.output, False
        while not ended:
            with suppress(TimeoutError):
                ended = await asyncio.wait_for(output.ended.wait(), 0.2)
            for line in output.take().splitlines():
                out.field("app", line)
    out.line("The app has ended.")
    return 1
