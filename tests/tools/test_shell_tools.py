import re

import pytest
from support.harness import kill_and_wait, processes_with, wait_until
from support.model import call, done, sh


def process(action, **more):
    return call("process", action=action, **more)


def test_the_terminal_reports_how_each_command_ended(use):
    for seconds in (0.5, 10):  # a busy machine may not get as far as the output
        results = use(sh("true"), sh(r"printf 'a\0b\n'; exit 3"), sh("echo partial; sleep 100", timeout=seconds))
        if "partial" in results[2]:
            break
    assert results == [
        "[exit status 0]",
        "a\ufffdb\n[exit status 3]",
        f"partial\n[timed out after {seconds} s and was killed; pass a longer timeout, or use `process`]",
    ]


def test_a_process_runs_beside_commands_until_it_is_stopped(use):
    script = "echo first; setsid sleep 100 & echo $! > /tmp/child; cat /tmp/pipe; touch /tmp/said; wait"

    results = use(
        process("list"),
        process("start", command=f"mkfifo /tmp/pipe; {script}", wait=0),
        sh("until [ -s /tmp/child ]; do sleep 0.01; done"),
        process("output", id=1, wait=0),
        sh("echo second > /tmp/pipe; until [ -e /tmp/said ]; do sleep 0.01; done"),
        process("output", id=1, wait=0),
        process("list"),
        process("stop", id=1),
        sh("while kill -0 $(cat /tmp/child) 2>/dev/null; do sleep 0.01; done"),
        process("list"),
    )

    assert results[0] == "There are no background processes."
    assert (results[1] + results[3]).count("first") == 1
    assert results[5] == "Process 1 is running.\nsecond"
    assert results[6].startswith("1: running: mkfifo")
    assert results[7:9] == ["Process 1 has ended.\n(no new output)", "[exit status 0]"]
    assert results[9].startswith("1: ended: mkfifo")


def test_a_process_that_ends_gives_its_status_and_mistakes_say_what_exists(use):
    assert use(process("start", command="echo bye; exit 4", wait=60), process("stop", id=9), process("start")) == [
        "Process 1 has ended.\nbye\n[exited with status 4]",
        "There is no process 9. The processes are:\n1: ended: echo bye; exit 4",
        "`start` needs a `command`.",
    ]


def test_only_so_many_processes_run_at_once(use):
    results = use(*(process("start", command=f"sleep {100 + number}", wait=0) for number in range(17)))

    assert results[15].startswith("Process 16 is running.")
    assert results[16].startswith("16 processes are running already. Stop one first:\n1: running: sleep 100")


def test_a_process_is_judged_like_any_command(use, mutirao):
    (result,) = use(process("start", command="touch made"), permissions={"deny": ["Terminal(touch)"]})

    assert result.startswith("`touch made` was denied and did not run")


@pytest.mark.parametrize(
    "next_call",
    [sh("echo hello"), call("search", pattern="hello"), process("start", command="true")],
    ids=lambda made: made.name,
)
def test_a_sandbox_killed_from_outside_fails_one_call_and_is_replaced(mutirao, model, tmp_path, next_call):
    mark = re.sub(r"\W", "", str(tmp_path))

    def kill_the_sandbox(request):
        wait_until(lambda: processes_with(f"{mark}\x00100"))
        (info,) = mutirao.workspace().parent.glob("run/*/info")
        kill_and_wait(int(re.search(r'"child-pid": (\d+)', info.read_text())[1]))
        return next_call

    model.script(
        sh(f"echo kept > /tmp/file; (exec -a {mark} sleep 100) &"), kill_the_sandbox, sh("cat /tmp/file"), done()
    )

    mutirao.run(check="")

    assert "sandbox stopped" in model.results[1]
    assert model.results[2].endswith("process of yours, and changed no file.]\nkept\n[exit status 0]")
