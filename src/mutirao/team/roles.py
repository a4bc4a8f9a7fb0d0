"""The roles that a model plays. Each is a prompt and a list of tools."""

from importlib.resources import files

from mutirao.agent.agent import Role
from mutirao.agent.tools.files import EditFile, ReadFile, Search, WriteFile
from mutirao.agent.tools.reports import RecordPlan, ReportBlocked, ReportDone, SubmitVerdict
from mutirao.agent.tools.shell import Process, RunSetup, Terminal
from mutirao.team import names


def _prompt(*parts: str) -> str:
    return "\n".join((files("mutirao.team") / "prompts" / f"{part}.md").read_text(encoding="utf-8") for part in parts)


_COMMON = (Terminal, ReadFile, Search, WriteFile, EditFile, Process, RecordPlan)

ROLES = {
    names.DEVELOPER: Role(
        names.DEVELOPER, _prompt("developer"), (*_COMMON, RunSetup, ReportDone, ReportBlocked), takes_messages=True
    ),
    **{name: Role(name, _prompt(name, "review"), (*_COMMON, SubmitVerdict)) for name in names.REVIEWERS},
}
