import asyncio
import os
import re
import signal
import time
import tracemalloc
from pathlib import Path

import pytest
from support.boxes import BACKENDS, on
from support.harness import kill_and_wait, processes_with, wait_until

from mutirao.sandbox.output import MAX_LOG_BYTES
from mutirao.sandbox.sandbox import OUTPUT_BYTES, FileError

pytestmark = on(*BACKENDS)


def test_a_command_gives_its_status_and_both_streams_in_order(box):
    result = box.run("echo one; echo two >&2; echo three; exit 7")

    assert (result.exit_code, result.output, result.timed_out) == (7, "one\ntwo\nthree\n", False)


def test_each_command_starts_afresh_in_the_workspace_and_files_last(box):
    box.out("echo kept > file; cd /tmp; export LEFT=over; set -e; exec >/dev/null")

    assert box.out('pwd; echo "[$LEFT]"; cat file') == "/workspace\n[]\nkept\n"


@pytest.mark.parametrize("command", ["echo 'open", "if true; then", "kill -9 $$", "kill 0", "no-such-program"])
def test_a_broken_command_fails_alone(box, command):
    assert not box.run(command).ok
    assert box.out("echo next") == "next\n"


def test_the_shell_complains_under_its_own_name(box):
    assert box.run("no-such-program").output == "bash: line 1: no-such-program: command not found\n"


def test_a_background_command_returns_at_once_and_lives_until_the_sandbox_closes(box, sleeper):
    server = sleeper()

    assert box.out(f"{server} & echo started") == "started\n"
    box.until(lambda: processes_with(server.mark))

    box.close()
    assert processes_with(server.mark) == []
    assert list(box.folder.glob("run/*")) == []


def test_background_output_neither_blocks_its_writer_nor_reaches_a_later_result(box):
    box.out("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch written) &")

    assert box.out("touch go; until [ -e written ]; do sleep 0.01; done; echo mine") == "mine\n"


@pytest.mark.parametrize(
    ("command", "status", "ending"),
    [
        ("cat; echo end", 0, "end\n"),
        ("read -r answer", 1, ""),
        ("cat /dev/tty", 1, "No such device or address\n"),
        ("seq 500 | $PAGER", 0, "500\n"),
        ("git init -q; git -p config core.bare", 0, "false\n"),
        ("git init -q; git -c user.name=a -c user.email=a@a commit --allow-empty", 1, "empty commit message.\n"),
    ],
)
def test_nothing_waits_for_a_keyboard(box, command, status, ending):
    result = box.run(command)

    assert result.exit_code == status
    assert result.output.endswith(ending)


def test_a_command_can_interrupt_its_own_child(box):
    assert box.run("timeout --preserve-status -s INT 0.05 sleep 30").exit_code == 128 + signal.SIGINT


def test_a_timeout_keeps_the_output_and_kills_every_child_but_no_earlier_server(box, sleeper):
    server, child, detached = sleeper(), sleeper(), sleeper()
    box.out(f"{server} &")

    box.until(lambda: processes_with(server.mark))
    command = f"trap 'exit 0' TERM INT HUP; (setsid {detached} >/dev/null 2>&1 &); echo partial; {child}"
    for seconds in (0.4, 3, 20):  # a busy machine may not get as far as the output
        if (result := box.run(command, seconds)).output:
            break

    assert (result.timed_out, result.exit_code, result.output) == (True, None, "partial\n")
    box.until(lambda: not processes_with(child.mark) and not processes_with(detached.mark))
    assert processes_with(server.mark)
    assert box.run("exit 3").exit_code == 3


def test_a_command_that_timed_out_goes_no_further_while_it_is_being_killed(box):
    # Enough processes that, listed by name, some children come long before their parents.
    waiter = "sleep 0.2; sleep 500; echo went on"
    result = box.run(f"for _ in $(seq 70); do ({waiter}) & done; {waiter}", 1)

    assert (result.timed_out, result.output) == (True, "")


def test_a_timeout_that_races_a_command_spares_the_sandbox_and_the_next_status(box, sleeper):
    server = sleeper()
    box.out(f"{server} &")
    box.until(lambda: processes_with(server.mark))

    for step in range(15):
        assert box.run("sleep 100", 1e-6 + step / 10_000).timed_out
        assert box.run("exit 5", 1e-6 + step / 3000).exit_code in (5, None)
        assert box.run("exit 3").exit_code == 3

    assert processes_with(server.mark)


def test_a_command_that_kills_everything_else_in_the_sandbox_is_still_ended(box, sleeper, impatient):
    child = sleeper()

    assert box.run(f"kill -9 -1; {child}", 0.3).exit_code is None

    box.until(lambda: not processes_with(child.mark))


def test_a_command_that_never_stops_printing_is_still_timed_out(box):
    started = time.monotonic()

    assert box.run("yes", 0.2).timed_out
    assert time.monotonic() - started < 10


def test_long_output_keeps_its_head_and_tail_and_says_where_the_rest_is(box):
    output = box.out("seq 100000")

    assert output.startswith("1\n2\n") and output.endswith("99999\n100000\n")
    assert len(output) < OUTPUT_BYTES + 200
    log = re.search(r"572,895 bytes left out; all of the output is in (\S+)", output)[1]
    assert box.run(f"seq 100000 | cmp - {log}").ok


def test_a_gigabyte_of_output_takes_little_memory_and_disk(box):
    tracemalloc.start()
    try:
        output = box.out("echo first; head -c 1G /dev/zero; echo last")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert output.startswith("first\n") and output.endswith("last\n") and "the first 8 MiB" in output
    assert peak < 4 << 20
    assert int(box.out("cat /mutirao/io/*.log | wc -c")) == MAX_LOG_BYTES


def test_only_the_latest_logs_are_kept(box):
    for _ in range(20):
        box.out("seq 10000")
        process = box.wait(box.sandbox.start_process("seq 10000"))
        box.wait(process.output.ended.wait())
    box.out("seq 10000")

    assert int(box.out("ls /mutirao/io/*.log | wc -l")) in (15, 16)


def test_a_process_is_heard_while_other_commands_run_and_can_be_stopped(box, sleeper):
    child = sleeper()
    process = box.wait(box.sandbox.start_process(f"echo ready; {child} & wait"))
    box.until(lambda: processes_with(f"sleep\0{child.mark}"))
    assert box.out("echo other") == "other\n"

    box.wait(box.sandbox.stop_process(process))

    assert process.output.ended.is_set() and process.output.take().startswith("ready\n")
    box.until(lambda: not processes_with(child.mark))


def test_binary_output_and_colours_become_plain_text(box):
    assert box.out(r"printf 'a\0b\377c\033[31md\033[0m é'") == "a\ufffdb\ufffdcd é"


def test_commands_leave_no_descriptors_open_on_the_host(start_box):
    before = len(list(Path("/proc/self/fd").iterdir()))
    box = start_box()
    for _ in range(30):
        box.out("sleep 100 &")
    box.close()

    box.until(lambda: len(list(Path("/proc/self/fd").iterdir())) - before <= 3)  # the event loop's own


def test_variables_arrive_exactly_whatever_their_names(start_box):
    env = dict.fromkeys(("GREETING", "shell", "setsid", "grep", "locks", "number", "file"), "it's $HOME\n`two`")
    box = start_box(env=env)

    assert box.run("sleep 100", 0.05).timed_out
    assert box.out(f"printenv {' '.join(env)}") == "it's $HOME\n`two`\n" * len(env)


def test_a_sandbox_killed_from_outside_fails_whatever_is_asked_of_it(box):
    kill_and_wait(box.first_process())

    for _ in range(2):
        result = box.run("echo hello")
        assert (result.exit_code, result.timed_out, box.sandbox.alive) == (None, False, False)
    with pytest.raises(FileError, match="the sandbox stopped"):
        box.wait(box.sandbox.read("file", 100))
    with pytest.raises(FileError, match="the sandbox stopped"):
        box.wait(box.sandbox.write("file", b""))
    assert box.wait(box.sandbox.start_process("true")) is None


def test_a_sandbox_killed_in_the_middle_of_a_command_keeps_the_output(box):
    first = box.first_process()

    async def kill_meanwhile():
        command = asyncio.create_task(box.sandbox.run("echo partial; touch started; sleep 100", 60))
        await asyncio.to_thread(wait_until, (box.workspace / "started").exists)
        os.kill(first, signal.SIGKILL)
        return await command

    result = box.wait(kill_meanwhile())

    assert (result.exit_code, result.timed_out, result.output) == (None, False, "partial\n")
