from pathlib import Path

from support.boxes import BACKENDS, on
from support.engines import ENGINES
from support.harness import processes_with

from mutirao.core.states import Resources

pytestmark = on(*BACKENDS)


def test_of_the_host_only_the_workspace_the_home_and_tmp_can_be_written(box):
    folders = "/ /usr /etc /home /mutirao/objects /workspace /home/agent /tmp"

    writable = box.out(f'for folder in {folders}; do touch "$folder/probe" 2>/dev/null && echo "$folder"; done')
    box.run("touch /mutirao/io/probe")

    assert writable.split() == ["/workspace", "/home/agent", "/tmp"]
    assert sorted(path.parent.name for path in box.home.root.rglob("probe")) == ["home", "tmp", "workspace"]
    assert (box.workspace / "probe").stat().st_uid == box.workspace.stat().st_uid


def test_an_agent_has_no_privileges_and_sees_no_process_of_the_host(box):
    status = box.out("grep -E 'Cap(Eff|Bnd)|NoNewPrivs' /proc/self/status")

    assert status.split() == ["CapEff:", "0" * 16, "CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
    assert box.out("readlink /proc/self/ns/pid").strip() != str(Path("/proc/self/ns/pid").readlink())
    assert not box.run("test -e /etc/shadow").ok


def test_no_socket_is_in_sight(box):
    assert box.run("find /run /var/run /tmp /mutirao /home /dev -type s 2>/dev/null").output == ""


def test_an_orphaned_process_is_reaped(box):
    box.out("(true &); (sleep 0.01 &)")

    box.out("while grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.02; done")


def test_a_listener_on_the_host_is_out_of_reach(box, site):
    result = box.run(f"curl -sS http://{site.address}/")

    assert result.exit_code == 7  # could not connect
    assert site.requests == []
    assert box.out("tail -n +2 /proc/net/route") == ""


def test_a_server_is_there_for_the_next_command_but_not_for_another_sandbox(start_box):
    first, second = start_box(), start_box()
    first.out("echo mine > page; touch /tmp/mine ~/mine; python3 -m http.server -b 127.0.0.1 8000 &")

    assert first.out("until curl -sf localhost:8000/page; do sleep 0.02; done") == "mine\n"
    assert second.run("curl -s localhost:8000/page").exit_code == 7
    assert second.out("find /workspace /tmp ~ -name mine") == ""


def test_processes_are_bounded_exactly_where_the_sandbox_says_so(start_box, backend):
    box = start_box(resources=Resources(processes=20))

    assert backend not in ENGINES or set(box.sandbox.limits) == {"cpu", "memory", "pids"}
    result = box.run("sh -c 'for n in $(seq 40); do sleep 100 & done; echo all started'")

    assert ("all started" in result.output) == ("pids" not in box.sandbox.limits)


def test_memory_is_bounded_exactly_where_the_sandbox_says_so(start_box, tmp_path, monkeypatch):
    (users := tmp_path / "users").mkdir()
    monkeypatch.chdir(users)
    box = start_box(resources=Resources(memory_mib=48))

    result = box.run("dd if=/dev/zero of=/dev/null bs=128M count=1")

    assert result.exit_code == (137 if "memory" in box.sandbox.limits else 0)
    assert box.out("echo next") == "next\n"
    box.close()
    assert list(users.iterdir()) == []


def test_cpu_time_is_bounded_exactly_where_the_sandbox_says_so(start_box):
    box = start_box(resources=Resources(cpus=1))
    groups = [line.split(":", 2) for line in Path(f"/proc/{box.first_process()}/cgroup").read_text().splitlines()]
    folders = [Path("/sys/fs/cgroup", kind, path.lstrip("/")) for _, kind, path in groups]
    files = [folder / name for folder in folders for name in ("cpu.cfs_quota_us", "cpu.max")]

    quotas = [file.read_text().split()[0] for file in files if file.exists()]

    assert ("100000" in quotas) == ("cpu" in box.sandbox.limits)


def test_a_timeout_ends_a_command_that_used_up_the_processes(start_box, sleeper, impatient):
    box, child = start_box(resources=Resources(processes=20)), sleeper()

    assert box.run(f"for n in $(seq 40); do {child} & done; wait", 0.3).timed_out

    box.until(lambda: not processes_with(child.mark))


def test_its_own_name_resolves(box):
    assert box.out("python3 -c 'import socket as s; print(s.gethostbyname(s.gethostname()))'").startswith("127.")
