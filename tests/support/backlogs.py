"""Scripting a team by ticket."""

from support.harness import CHECK
from support.model import done, verdict


def title_of(request):
    return request.brief.split("\n")[2]


def script_by_title(model, replies, qa=None):
    """`replies` maps a title to what its developer does for each report: a list of calls, or a function giving one."""

    def respond(request):
        if request.role != "developer":
            return qa(request) if qa else verdict()
        if request.messages[-1]["role"] == "tool" and "outcome is unknown" not in str(request.results[-3:]):
            return done()
        turns = replies[title_of(request)]
        reports = sum("report_done" in str(message.get("tool_calls")) for message in request.messages)
        turn = turns[min(reports, len(turns) - 1)]
        return turn(request) if callable(turn) else turn

    model.respond = respond


def arguments(mutirao, text, *flags, name="backlog.md", check=CHECK):
    (file := mutirao.folder / name).write_text(text)
    return ["run", "--backlog", file, "--check", check, *flags]


def run_backlog(mutirao, text, *flags, expect=0, **options):
    """The tasks by title."""
    result = mutirao(*arguments(mutirao, text, "--json", *flags, **options), expect=expect)
    return {task["title"]: task for task in result.json()["tasks"]}


def by_title(mutirao):
    return {task["title"]: task for task in mutirao.tasks()}
