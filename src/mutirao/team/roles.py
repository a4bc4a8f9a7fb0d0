"""The roles that a model plays. Each is a prompt and a list of tools."""

from importlib.resources import files

from mutirao.agent.agent import Role
from mutirao.agent.tools.files import EditFile, ReadFile, Search, WriteFile
from mutirao.agent.tools.reports import RecordPlan, ReportBlocked, ReportDone, SubmitVerdict
from mutirao.agent.tools.shell import Process, RunSetup, Terminal
from mutirao.agent.tools.tool import Tool
from mutirao.core import names
from mutirao.team.leads import endings, infra, recording


def _prompt(*parts: str) -> str:
    return "\n".join((files("mutirao.team") / "prompts" / f"{part}.md").read_text() for part in parts)


_COMMON = (Terminal, ReadFile, Search, WriteFile, EditFile, Process, RecordPlan)
_READING = (ReadFile, Search, recording.ReadArtifact, RecordPlan)
_LEADS: dict[str, tuple[type[Tool], ...]] = {
    names.CREATIVE: (recording.RecordBrief, recording.RecordRules, endings.HandIn),
    names.PRODUCT_OWNER: (recording.RecordStories, endings.HandIn),
    names.ARCHITECT: (
        recording.RecordModules,
        recording.RecordImages,
        recording.RecordC4,
        recording.RecordDecisions,
        endings.HandIn,
    ),
    names.INFRA: (Terminal, infra.StartContainer, recording.RecordCommands, infra.RecordFile, endings.OpenInfraPr),
    names.DEV_LEAD: (recording.RecordTasks, endings.HandIn),
}

ROLES = {
    names.DEVELOPER: Role(
        names.DEVELOPER, _prompt("developer"), (*_COMMON, RunSetup, ReportDone, ReportBlocked), takes_messages=True
    ),
    **{
        lead: Role(lead, _prompt(lead, "lead"), (*_READING, *tools, endings.TalkToPerson), takes_messages=True)
        for lead, tools in _LEADS.items()
    },
    names.WORKFLOWS: Role(names.WORKFLOWS, _prompt(names.WORKFLOWS), (*_READING, infra.SubmitWorkflow)),
    **{name: Role(name, _prompt(name, "review"), (*_COMMON, SubmitVerdict)) for name in names.REVIEWERS},
}
