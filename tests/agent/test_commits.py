"""What a step commits together. Events of one commit share their time."""

from support import peek
from support.model import done, sh

from mutirao.core import events as ev
from mutirao.service import status


def test_a_reply_and_its_first_calls_start_share_a_commit_and_each_later_start_has_its_own(mutirao, model):
    model.script(sh("true"), [sh("echo one"), sh("echo two")], done())
    mutirao.run()

    with peek.app_of(mutirao) as app:
        records = [record for _, record in status.events(app, repo=None, task=None, after=0) if record.actor == "dev-1"]
    times = [record.at for record in records if isinstance(record.event, ev.Replied | ev.ToolCalled | ev.ToolResult)]
    reply, first, result, second = times[3:7]
    assert reply == first
    assert len({first, result, second}) == 3


def test_a_reply_is_kept_when_the_policy_cannot_be_read_for_its_call(mutirao, model):
    def spoil_the_policy(request):
        (project,) = mutirao.home.glob("projects/*")
        (project / "permissions.json").write_text("{")
        return sh("touch ran")

    model.script(sh("true"), spoil_the_policy)

    assert mutirao.run(expect=1)["state"] == "blocked"
    assert len(peek.events(mutirao, ev.Replied)) == 2
    assert len(peek.events(mutirao, ev.ToolCalled)) == 1
    assert not (mutirao.workspace() / "ran").exists()
