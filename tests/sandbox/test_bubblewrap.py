import pytest
from support.harness import processes_with, wait_until

from mutirao.core.states import Resources
from mutirao.sandbox.backends import kill_leftovers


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


def test_swap_counts_towards_the_memory_limit(start_box):
    limits = start_box(resources=Resources(memory_mib=48)).sandbox._jail.limits
    files = [file for group in limits.groups for file in group.glob("memory.memsw.limit_in_bytes")]
    if not files:
        pytest.skip("no control group of ours accounts for swap here")
    assert [int(file.read_text()) for file in files] == [48 << 20]
