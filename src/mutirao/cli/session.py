"""Following work in a terminal, from its first line to its exit status."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import Any, NoReturn

import typer

from mutirao.agent.model import Models
from mutirao.cli import documents, render
from mutirao.cli.prompts import Decider, ask_person, confirm, is_interactive
from mutirao.cli.terminal import Terminal
from mutirao.cli.watching import Watcher
from mutirao.core.errors import MutiraoError
from mutirao.service import decisions, delivery, intake, status, working
from mutirao.service import demo as demos
from mutirao.service.app import App
from mutirao.store.rows import Approval
from mutirao.team.team import Team

_EXIT_STATUS = {"done": 0, "blocked": 1, "waiting": 3}


def execute(command: Coroutine[Any, Any, int]) -> NoReturn:
    """Run a command to its exit status. A signal cancels it, and so stops the engine in order."""

    async def interruptible() -> int:
        task = asyncio.ensure_future(command)
        received: list[int] = []

        def interrupt(number: int) -> None:
            if not received:
                task.cancel()
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        try:
            return await task
        except asyncio.CancelledError:
            Terminal(stderr=True).line("Stopped. Nothing is lost: `mutirao work` goes on from here.")
            return 128 + received[0]

    # Not asyncio.run, which would wait for every thread and stray task before it returned.
    raise typer.Exit(asyncio.new_event_loop().run_until_complete(interruptible()))


async def _follow(app: App, team: Team, watcher: Watcher) -> None:
    logging.basicConfig(handlers=[logging.FileHandler(app.home.log, delay=True)], format="%(asctime)s %(message)s")
    with watcher:
        await working.work(app, team, watcher.watch, watcher.task_ids)


def _conclude(
    out: Terminal, views: list[status.TaskView], *, json: bool, shown: list[status.TaskView] | None = None
) -> int:
    if json:
        documents.show(documents.status(views))
    else:
        for view in views if shown is None else shown:
            out.line()
            render.task(out, view)
    return _EXIT_STATUS[status.outcome(views)]


async def _submit(app: App, out: Terminal, request: intake.Request, decide: Decider | None) -> tuple[Team, str]:
    models = Models(app.home)
    accepted = await intake.submit(app, models, request)
    render.adoption(out, accepted, request.models)
    team = Team(app.db, models)
    watcher = Watcher(app, out, [accepted.task.id], decide, since={accepted.project.id: accepted.project.last_seq})
    await _follow(app, team, watcher)
    return team, accepted.task.id


async def run(app: App, request: intake.Request, *, json: bool) -> int:
    out = Terminal(stderr=json)
    _, task_id = await _submit(app, out, request, ask_person if is_interactive() and not json else None)
    return _conclude(out, status.status(app, names=[task_id]), json=json)


async def work(app: App, *, json: bool) -> int:
    out = Terminal(stderr=json)
    watcher = Watcher(app, out, None, ask_person if is_interactive() and not json else None)
    await _follow(app, Team(app.db), watcher)
    views = status.status(app)
    touched = [view for view in views if view.task.id in watcher.seen]
    if not json and len(touched) < len(views):
        out.line()
        render.overview(out, [view for view in views if view.next_command and view.task.id not in watcher.seen])
    if not json and not views:
        out.line("There is nothing to do.")
    return _conclude(out, views, json=json, shown=touched)


async def demo(app: App, name: str) -> int:
    async def stand_in(app: App, out: Terminal, approval: Approval) -> None:
        render.approval(out, approval)
        out.line("With no terminal to ask on, the demo approves this in your place.", "yellow")
        decisions.approve(app, approval.id)

    out, request = Terminal(), await demos.stage(app, name)
    out.line("The model in this demo is scripted. The sandbox, git, policy and gates are real.\n", "yellow")
    team, task_id = await _submit(app, out, request, ask_person if is_interactive() else stand_in)
    exit_status = _conclude(out, status.status(app, names=[task_id]), json=False)
    if exit_status:
        return exit_status
    out.line()
    render.diff(out, (await delivery.diff(app, task_id))[1])
    if not is_interactive():
        out.line("\nWith no terminal to ask on, the demo merges in your place.", "yellow")
    elif not await confirm(out, "\nMerge it?"):
        return 0
    render.merged(out, *await delivery.merge(app, team, task_id))
    out.line('\nNow try your own repository: mutirao run "..." --repo PATH --model anthropic:NAME')
    return 0


async def merge(app: App, names: list[str], repo: str | None, commit: str | None) -> int:
    """With no names, everything that is ready and needs no second look."""
    out, team = Terminal(), Team(app.db)
    wanted = [(name, commit) for name in names]
    if not names:
        taken, left_out = delivery.mergeable(app, repo)
        render.merge_plan(out, taken, left_out)
        wanted = [(task.id, task.published) for task in taken]
    all_merged = True
    for name, expected in wanted:
        try:
            with out.busy(f"Merging {name}"):
                task, remark = await delivery.merge(app, team, name, expected)
        except MutiraoError as refusal:
            if len(wanted) == 1:
                raise
            Terminal(stderr=True).line(f"✗ {name}: {refusal}", "red")
            all_merged = False
        else:
            render.merged(out, task, remark)
            all_merged &= task.state == "merged"
    return 0 if all_merged else 1
