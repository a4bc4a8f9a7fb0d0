from pathlib import Path

from support.harness import processes_with, wait_until
from support.model import done, sh, write

from mutirao.core.states import Resources
from mutirao.sandbox.bubblewrap import toolchains


def test_an_agent_sees_no_key_state_repository_or_other_task(mutirao, model, repo, tmp_path):
    model.script(write("first.txt", "the first task's\n"), done())
    mutirao.run(task="First")
    (user := tmp_path / "user").mkdir()
    (user / "diary").write_text("private")
    repo.write({"uncommitted.txt": "private"})
    hidden = [user / "diary", repo.path / "uncommitted.txt", mutirao.workspace("first"), *mutirao.home.iterdir()]
    assert all(path.exists() for path in hidden)
    model.script(
        [
            sh(f'for path in {" ".join(map(str, hidden))}; do test -e "$path" && echo "$path"; done; ls'),
            sh(r"env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\0' '\n' | sort -u"),
        ],
        done(),
    )

    mutirao.run(task="Second", env={"HOME": user, "SOME_TOKEN": "token-of-the-user"})

    files, variables = model.results
    assert files == "greeting.txt\ntest_greeting.sh\n[exit status 0]"
    assert "HOME=/home/agent" in variables
    assert "key-of-the-test" not in variables and "token-of-the-user" not in variables


def test_only_the_workspace_the_home_and_tmp_can_be_written(start_box, tmp_path):
    (objects := tmp_path / "objects").mkdir()
    box = start_box(git_objects=objects)
    folders = "/ /usr /etc /home /mutirao/io /mutirao/objects /workspace /home/agent /tmp"

    writable = box.out(f'for folder in {folders}; do touch "$folder/probe" 2>/dev/null && echo "$folder"; done')

    assert writable.split() == ["/workspace", "/home/agent", "/tmp"]


def test_an_agent_has_no_privileges_and_sees_no_process_of_the_host(box):
    status = box.out("id -un; grep -E 'CapEff|NoNewPrivs' /proc/self/status")

    assert status.split() == ["agent", "CapEff:", "0000000000000000", "NoNewPrivs:", "1"]
    assert box.out("readlink /proc/self/ns/pid").strip() != str(Path("/proc/self/ns/pid").readlink())
    assert not box.run("test -e /etc/shadow").ok


def test_a_listener_on_the_host_is_out_of_reach(box, site):
    result = box.run(f"curl -sS http://{site.address}/")

    assert result.exit_code == 7  # could not connect
    assert site.requests == []
    assert box.out("tail -n +2 /proc/net/route") == ""


def test_a_server_is_there_for_the_next_command_but_not_for_another_sandbox(start_box):
    first, second = start_box(), start_box()
    python = toolchains(first.sandbox.spec.private).python
    first.out(f"echo mine > page; touch /tmp/mine ~/mine; {python} -m http.server -b 127.0.0.1 8000 &")

    assert first.out("until curl -sf localhost:8000/page; do sleep 0.02; done") == "mine\n"
    assert second.run("curl -s localhost:8000/page").exit_code == 7
    assert second.out("find /workspace /tmp ~ -name mine") == ""


def test_processes_are_bounded_exactly_where_the_sandbox_says_so(start_box):
    box = start_box(resources=Resources(processes=20))

    result = box.run("sh -c 'for n in $(seq 40); do sleep 100 & done; echo all started'")

    assert ("all started" in result.output) == ("pids" not in box.sandbox.limits)


def test_memory_is_bounded_exactly_where_the_sandbox_says_so(start_box):
    box = start_box(resources=Resources(memory_mib=48))

    result = box.run("dd if=/dev/zero of=/dev/null bs=128M count=1")

    assert result.exit_code == (137 if "memory" in box.sandbox.limits else 0)
    assert box.out("echo next") == "next\n"


def test_a_sandbox_has_a_cpu_group_exactly_where_it_says_so_and_removes_its_groups(start_box):
    box = start_box(resources=Resources(cpus=1))
    jail = box.sandbox._jail
    own = Path(f"/proc/{jail._process.pid}/cgroup").read_text()
    quotas = [file.read_text() for group in jail.limits.groups for file in group.glob("cpu.cfs_quota_us")]

    assert quotas == (["100000\n"] if box.sandbox.limits.get("cpu") == "a control group" else [])
    assert all(group.name in own for group in jail.limits.groups)
    box.close()
    assert [group for group in jail.limits.groups if group.exists()] == []


def test_a_timeout_ends_a_command_that_used_up_the_processes(start_box, sleeper, monkeypatch):
    monkeypatch.setattr("mutirao.sandbox.sandbox._SECONDS_TO_KILL", 0.5)
    box, child = start_box(resources=Resources(processes=20)), sleeper()

    assert box.run(f"for n in $(seq 40); do {child} & done; wait", 0.3).timed_out

    wait_until(lambda: not processes_with(child.mark))
