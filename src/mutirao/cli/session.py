"""Following work in a terminal, from its first line to its exit status."""

import asyncio
import logging
import resource
import signal
from collections.abc import Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import typer

from mutirao.agent.model import Models
from mutirao.cli import render, reports
from mutirao.cli.prompts import Decider, ask_person, is_interactive
from mutirao.cli.terminal import Terminal
from mutirao.cli.watching import Watcher
from mutirao.core.errors import MutiraoError
from mutirao.core.states import FINISHED
from mutirao.outlets import configured as outlets
from mutirao.service import delivery, intake, progress, reporting, status, working
from mutirao.service.app import App
from mutirao.service.progress import IdeaView
from mutirao.service.status import TaskView
from mutirao.service.working import Focus
from mutirao.team.team import Team
from mutirao.views import documents

_FEW, _MANY = 3, 100
_OPEN_FILES = 10_240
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
            return 128 + received[0]

    # Each live agent holds several descriptors, so the usual 1,024 would not do for a large team.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    # Not asyncio.run, which would wait for every thread and stray task before it returned.
    raise typer.Exit(asyncio.new_event_loop().run_until_complete(interruptible()))


@contextmanager
def if_interrupted(message: str) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        Terminal(stderr=True).line(message)
        raise


def log_to_file(app: App) -> None:
    handler = logging.FileHandler(app.home.log, delay=True)
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(message)s", level=logging.ERROR)


async def follow(app: App, team: Team, watcher: Watcher) -> None:
    log_to_file(app)
    with if_interrupted("Stopped. Nothing is lost: `mutirao work` goes on from here."), watcher:
        await working.work(app, team, watcher.watch, watcher.focus, outlets.following)


def conclude(
    app: App, out: Terminal, views: list[TaskView], ideas: list[IdeaView], seen: Collection[str], *, json: bool
) -> int:
    """A few tasks are shown in full. Of many, those that need the person are, and the report has the rest."""
    exit_status = _EXIT_STATUS[progress.outcome(views, ideas)]
    if json:
        documents.show(documents.status(views, ideas))
        return exit_status
    relevant = [view for view in views if view.task.id in seen or view.task.state not in FINISHED]
    relevant = [view for view in relevant if view.waiting_for != "plan"]
    if len(relevant) > _FEW:
        out.line()
        render.overview(out, relevant[:_MANY])
        relevant = [view for view in relevant if view.next_command and view.task.state != "awaiting_user"][:_FEW]
    for view in relevant:
        out.line()
        render.task(out, view)
    if len(views) > _FEW:
        report = reporting.report(app, views[0].project.source if len({v.project.id for v in views}) == 1 else None)
        out.line(f"\n{reports.headline(report)} `mutirao report` has the evidence.")
        reports.next_steps(out, report)
    elif not relevant and not ideas:
        out.line("There is nothing to do.")
    render.ideas(out, ideas)
    return exit_status


async def run(app: App, request: intake.Request, *, json: bool = False, decide: Decider | None = None) -> int:
    out, models = Terminal(stderr=json), Models(app.home)
    outlets.check()
    with if_interrupted("Stopped before anything was queued. Run it again."):
        accepted = await intake.submit(app, models, request)
    render.adoption(out, accepted, request.models)
    ours = {*accepted.added, *accepted.known}
    decide = ask_person if is_interactive() and not json else decide
    await follow(
        app,
        Team(app.db, models),
        Watcher(app, out, Focus(task_ids=ours), decide, {accepted.project.id: accepted.project.last_seq}),
    )
    return conclude(app, out, status.status(app, names=ours) if ours else [], [], ours, json=json)


async def work(app: App, *, json: bool) -> int:
    out = Terminal(stderr=json)
    watcher = Watcher(app, out, Focus(), ask_person if is_interactive() and not json else None)
    await follow(app, Team(app.db), watcher)
    return conclude(app, out, status.status(app), progress.of_ideas(app), watcher.seen, json=json)


async def merge(app: App, names: list[str], repo: str | None, commit: str | None) -> int:
    """With no names, everything that is ready and needs no second look."""
    out, team = Terminal(), Team(app.db)
    wanted = [(name, commit) for name in names]
    if not names:
        taken, left_out = delivery.mergeable(app, repo)
        render.merge_plan(out, taken, left_out)
        wanted = [(task.id, task.published) for task in taken]
    merged: list[bool] = []

    def tell(task_id: str, outcome: delivery.Outcome | MutiraoError) -> None:
        if isinstance(outcome, delivery.Outcome):
            render.merged(out, outcome.task, outcome.remark, engine_is_live=app.db.has_engine())
        elif len(wanted) == 1:
            raise outcome
        else:
            Terminal(stderr=True).line(f"✗ {task_id}: {outcome}", "red")
        merged.append(isinstance(outcome, delivery.Outcome) and outcome.task.state == "merged")

    with if_interrupted("Stopped. Run the merge again."), out.busy("Merging"):
        await delivery.merge(app, team, wanted, tell)
    return 0 if all(merged) else 1
