import json
import os
import pty
import select
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.harness import wait_until
from support.model import call, done, sh, verdict, write

# Retitles the window, clears the screen, reverses what follows, and is also Rich markup.
NOISE = "\x1b]0;title\x07\x1b[2J\u202e\r[blink]"
SPELLED = "\\x1b]0;title\\x07\\x1b[2J\\u202e"


class Screen:
    """The installed command, with a pseudo-terminal as its controlling terminal."""

    def __init__(self, mutirao, arguments):
        self._keyboard, device = pty.openpty()
        self._shown, self._read_up_to = b"", 0
        self.process = subprocess.Popen(
            [shutil.which("setsid"), "--ctty", Path(sys.executable).with_name("mutirao"), *map(str, arguments)],
            stdin=device,
            stdout=device,
            stderr=device,
            cwd=mutirao.repo.path,
            env=mutirao.env | {"TERM": "xterm-256color", "COLUMNS": "200"},
        )
        os.close(device)

    @property
    def text(self):
        with suppress(OSError):  # the other end has closed
            while select.select([self._keyboard], [], [], 0)[0]:
                self._shown += os.read(self._keyboard, 1 << 16)
        return self._shown.decode(errors="replace")

    def expect(self, text):
        wait_until(lambda: text in self.text[self._read_up_to :] or self.process.poll() is not None)
        assert text in self.text[self._read_up_to :], self.text
        self._read_up_to = self.text.index(text, self._read_up_to) + len(text)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def answer(self, prompt, line):
        self.expect(prompt)
        self.type(line + "\n")

    def wait(self):
        wait_until(lambda: self.text is not None and self.process.poll() is not None)
        assert "Traceback" not in self.text
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)


@pytest.fixture
def on_terminal(mutirao):
    screens = []
    yield lambda *arguments: screens.append(Screen(mutirao, arguments)) or screens[-1]
    for screen in screens:
        screen.close()


def assert_plain(text):
    assert not any(control in text for control in ("\x1b]0;", "\x1b[2J", "\u202e", "\x07")), text
    assert SPELLED in text
    assert "[blink]" in text


def test_a_person_decides_inline_and_the_work_goes_on(mutirao, model, on_terminal):
    commands = ["echo once", "echo hi again", "echo hi there", "touch no", f"printf %s '{NOISE}' > noise", "git push"]
    question = verdict("needs_user_decision", "Is noise wanted?")
    model.script(list(map(sh, commands)), done(), qa=[question, verdict()])
    screen = on_terminal("run", "Greet", "--policy", "strict")

    screen.answer("[y]es, [a]lways, [n]o, [l]ater:", "what")
    screen.answer("[l]ater:", "y")
    screen.answer("[l]ater:", "a")
    screen.answer("[l]ater:", "n")
    screen.answer("Why not?", "Não quero")
    screen.expect("[l]ater:")
    mutirao("approve", mutirao.approvals()[0]["id"])
    screen.expect("decided elsewhere")
    screen.answer("[y]es, [n]o, [l]ater:", "no")
    screen.answer("Why not?", "")
    screen.answer("Your answer", "It is")

    assert screen.wait() == 0
    assert [result.splitlines()[0] for result in model.results[:3]] == ["once", "hi again", "hi there"]
    assert "Não quero" in model.results[3]
    assert "It is" in model.of("qa")[-1].last
    saved = json.loads(next(mutirao.home.glob("projects/*/permissions.json")).read_text())
    assert saved["allow"] == ["Terminal(echo hi)"]
    assert_plain(screen.text)

    diff = on_terminal("diff", "greet")
    assert diff.wait() == 0
    assert_plain(diff.text)


@pytest.mark.parametrize(("keys", "status"), [("\n", 3), ("\x04", 3), ("\x03", 130)], ids=["enter", "eof", "interrupt"])
@pytest.mark.long
def test_leaving_a_prompt_decides_nothing_and_neither_do_keys_typed_early(mutirao, model, on_terminal, keys, status):
    model.script(sh("git push"))
    mutirao.run(check="", expect=3)
    screen = on_terminal("work")
    screen.type("y\n")

    screen.expect("[l]ater:")
    screen.type(keys)

    assert screen.wait() == status
    assert [approval["subject"] for approval in mutirao.approvals()] == ["git push"]


def test_whatever_a_model_writes_stays_text_in_every_listing(mutirao, model):
    plan = call("record_plan", goal=NOISE, steps=[{"text": NOISE, "state": "pending"}])
    forged = f"git push # {NOISE}\n  because   it is harmless"
    model.script([plan, write("file", "x")], done(NOISE), qa=[[plan, sh(forged)]])

    outputs = [mutirao("run", "Greet", expect=3).out, mutirao("status").out, mutirao("approvals").out]

    for text in outputs:
        assert_plain(text)
        assert "\n  because   it is harmless" not in text
    for arguments in (["events"], ["events", "--json"], ["approvals", "--json"], ["status", "--json"]):
        assert not {"\x1b", "\u202e", "\x07"} & set(mutirao(*arguments).out)
    assert mutirao.approvals()[0]["subject"] == forged
