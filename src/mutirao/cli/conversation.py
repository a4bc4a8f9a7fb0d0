"""Following an idea in a terminal, and talking with its leads."""

from mutirao.agent.model import Models
from mutirao.cli import prompts, render, session
from mutirao.cli.prompts import Decider
from mutirao.cli.terminal import Terminal
from mutirao.cli.watching import Watcher
from mutirao.core import flow
from mutirao.core.errors import UsageError
from mutirao.core.text import one_line
from mutirao.outlets import configured as outlets
from mutirao.service import founding, intake, leads, progress, status, working
from mutirao.service.app import App
from mutirao.service.working import Focus
from mutirao.store.rows import Idea
from mutirao.team.team import Team
from mutirao.views import narration

_RECAP = 8


class Chat(Watcher):
    """The person may write to a lead when all is quiet, or sooner if they came to talk to one."""

    def __init__(self, app: App, out: Terminal, idea: Idea, lead: str | None) -> None:
        super().__init__(app, out, Focus(project_id=idea.project_id), prompts.ask_person)
        self._idea, self._lead, self._talking = idea, lead, True
        self._eager = lead is not None

    async def watch(self) -> bool:
        if asked := await super().watch():
            self._eager = False  # a prompt would hide the work that their decision has set going
        if asked or not self._talking or not (self._eager or working.is_settled(self.app, self.focus)):
            return asked
        views = progress.of_ideas(self.app, idea_id=self._idea.id)
        if not views or any(lead.is_moving for lead in views[0].leads):
            return False
        lead = self._lead or _in_charge(views[0])
        with self.paused():
            text = await prompts.read_line(self.out, f"\nTo {lead} (Enter to stop talking):")
        self._talking = self._eager = bool(text)
        if text:
            try:
                leads.say(self.app, self._idea.run_of(lead), text)
            except UsageError as error:
                self.out.line(str(error))
        return True


def _in_charge(view: progress.IdeaView) -> str:
    """Until an offer is accepted, the idea is still with its sender."""
    return view.idea.holder or next((offer.sender for offer in view.offers), flow.STAGES[-1].lead)


async def new(
    app: App, request: intake.Request, branches: tuple[str, ...], *, json: bool = False, decide: Decider | None = None
) -> int:
    outlets.check()
    out, models = Terminal(stderr=json), Models(app.home)
    with session.if_interrupted("Stopped before anything was queued. Run it again."):
        founded = await founding.found(app, models, request, new_branches=branches)
    render.founding(out, founded, request.models)
    project = founded.project
    decide = prompts.ask_person if prompts.is_interactive() and not json else decide
    watcher = Watcher(app, out, Focus(project_id=project.id), decide, {project.id: project.last_seq})
    return await _follow(app, Team(app.db, models), watcher, founded.idea, json=json)


async def chat(app: App, name: str | None, text: str | None, repo: str | None, *, json: bool) -> int:
    out = Terminal(stderr=json)
    idea, lead = leads.resolve(app, name, repo)
    out.spans((idea.id, "bold"), "  ", one_line(idea.said[0]))
    (view,) = progress.of_ideas(app, idea_id=idea.id)
    owed = {found.approval.id for found in view.leads if found.approval}
    for record in leads.conversation(app, idea)[-_RECAP:]:
        if getattr(record.event, "id", None) not in owed and (spans := narration.recount(record.event)):
            out.spans((f"{record.actor:<13} ", "cyan"), *spans)
    if prompts.is_interactive() and not json:
        watcher: Watcher = Chat(app, out, idea, lead)
    else:
        watcher = Watcher(app, out, Focus(project_id=idea.project_id), None)
    if text is not None:
        leads.say(app, idea.run_of(lead or _in_charge(view)), text)
    return await _follow(app, Team(app.db), watcher, idea, json=json)


async def _follow(app: App, team: Team, watcher: Watcher, idea: Idea, *, json: bool) -> int:
    await session.follow(app, team, watcher)
    views = [view for view in status.status(app) if view.task.session_id == idea.id]
    return session.conclude(app, watcher.out, views, progress.of_ideas(app, idea_id=idea.id), watcher.seen, json=json)
