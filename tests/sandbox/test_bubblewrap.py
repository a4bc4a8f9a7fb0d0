import re
import select
from contextlib import suppress
from pathlib import Path

import pytest
from support.harness import kill_and_wait, processes_with, wait_until

from mutirao.core.states import Resources
from mutirao.repo.leftovers import kill_leftovers
from mutirao.sandbox.sandbox import CHANNEL


def test_a_sandbox_removes_its_control_groups(start_box):
    box = start_box(resources=Resources(cpus=1))
    groups = box.sandbox._jail.limits.groups
    assert all(group.exists() for group in groups)

    box.close()

    assert [group for group in groups if group.exists()] == []


def test_a_sandbox_left_on_a_folder_is_ended_and_no_other(start_box, sleeper):
    left, other, server = start_box(), start_box(), sleeper()
    left.out(f"{server} &")
    wait_until(lambda: processes_with(server.mark))

    left.wait(kill_leftovers(left.folder))

    assert processes_with(server.mark) == []
    assert other.out("echo alive") == "alive\n"


def start_a_shell_early(box):
    """Return its id on the host, once it is bash."""

    async def expect():
        box.sandbox.expect_command()

    def shells():
        found = processes_with(f"bash\0{CHANNEL}/")
        return [pid for pid in found if is_ours(pid)]

    def is_ours(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/root/workspace").samefile(box.workspace)

    box.wait(expect())
    return box.until(shells)[0]


@pytest.mark.parametrize(
    "command",
    [
        "env | sort; pwd; echo $-; ls /proc/$$/fd; cat",
        "trap 'echo trapped' ERR; no-such-program; return; exit 7",
        "echo (",
        "kill -INT $$; echo survived",
        "bash -c 'echo nested'",
    ],
)
def test_a_shell_that_was_started_early_behaves_as_any_other(box, command):
    ordinary = box.run(command)
    start_a_shell_early(box)

    early = box.run(command)

    assert (early.exit_code, early.output) == (ordinary.exit_code, ordinary.output)


def test_the_next_command_runs_in_the_shell_that_was_started_early_and_can_time_out(box):
    shell = start_a_shell_early(box)
    inside = re.search(r"NSpid:.*\s(\d+)\n", Path(f"/proc/{shell}/status").read_text())[1]
    assert box.out("echo $$") == f"{inside}\n"

    start_a_shell_early(box)
    assert box.run("sleep 100", timeout=0.1).timed_out
    assert box.out("echo alive") == "alive\n"


def test_a_command_still_runs_after_its_early_shell_was_killed(box):
    kill_and_wait(start_a_shell_early(box))
    wait_until(lambda: select.select([box.sandbox._jail.socket], [], [], 0)[0])

    assert box.out("echo ran") == "ran\n"


def test_processes_start_and_stop_while_an_early_shell_waits(box, sleeper):
    server = sleeper()
    start_a_shell_early(box)
    process = box.wait(box.sandbox.start_process(str(server)))
    box.until(lambda: processes_with(server.mark))
    assert process.id == 1

    async def stop():
        box.sandbox.expect_command()
        await box.sandbox.stop_process(process)

    box.wait(stop())
    assert process.output.ended.is_set()
    assert box.out("echo alive") == "alive\n"


def test_swap_counts_towards_the_memory_limit(start_box):
    limits = start_box(resources=Resources(memory_mib=48)).sandbox._jail.limits
    files = [file for group in limits.groups for file in group.glob("memory.memsw.limit_in_bytes")]
    if not files:
        pytest.skip("no control group of ours accounts for swap here")
    assert [int(file.read_text()) for file in files] == [48 << 20]
