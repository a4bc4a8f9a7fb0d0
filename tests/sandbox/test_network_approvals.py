from functools import partial

from support.model import call, done, sh, write

FETCH = "curl -fsS https://refused.invalid/"
# Run by the command's process, where it stands in for DNS: every name leads to the loopback.
LOOPBACK_DNS = partial(
    exec,
    "import socket; real = socket.getaddrinfo\n"
    "socket.getaddrinfo = lambda host, *arguments, **options: real('127.0.0.1', *arguments, **options)",
    {},
)
# The test's site then stands in for a mirror, which would be on an address that is not the loopback.
MIRROR_DNS = partial(
    exec,
    LOOPBACK_DNS.args[0] + "\nfrom mutirao.core.egress import Egress; Egress.permits_address = lambda *_: True",
    {},
)


def decisions(mutirao):
    return [(payload["host"], payload["allowed"]) for payload in mutirao.payloads("network.decided")]


def test_a_refused_host_raises_one_approval_and_always_opens_it_for_good(mutirao, model, site):
    target = f"site.invalid:{site.server_port}"
    fetch = sh(f"curl -fsS http://{target}/ || curl -fsS http://{target}/")
    model.script(fetch, fetch, done())

    assert mutirao.run(expect=3, prepare=LOOPBACK_DNS)["waiting_for"] == "approval"
    (approval,) = mutirao.approvals()
    assert (approval["type"], site.requests) == ("network", [])
    mutirao("approve", approval["id"], "--always")
    mutirao.work(prepare=LOOPBACK_DNS)

    refused, retried = model.results
    assert f"[The sandbox refused a connection to {target}. A person will be asked.]" in refused
    assert f"Access to {target} was approved" in model.of("developer")[1].last
    assert retried.endswith("from the site\n[exit status 0]")
    assert decisions(mutirao) == [(target, False), (target, True)]

    model.script(fetch, done())
    mutirao.run(task="Another task", prepare=LOOPBACK_DNS)
    assert model.results == ["from the site\n[exit status 0]"]


def test_a_single_approval_opens_a_host_to_that_run_alone_and_never_the_loopback(mutirao, model, site):
    target = f"site.invalid:{site.server_port}"
    fetch = sh(f"curl -sS http://{target}/")
    model.script(fetch, fetch, done())
    mutirao.run(expect=3, prepare=LOOPBACK_DNS)

    mutirao("approve", mutirao.approvals()[0]["id"])
    mutirao.work(prepare=LOOPBACK_DNS)

    assert "resolves to a loopback" in model.results[1]
    assert site.requests == []
    assert mutirao.run(task="Another task", expect=3, prepare=LOOPBACK_DNS)["waiting_for"] == "approval"


def test_a_denied_host_is_not_asked_about_again_and_the_wait_ends_background_processes(mutirao, model):
    model.script(
        [call("process", action="start", command="sleep 100", wait=0), sh(FETCH)], [sh(FETCH), sh("true")], done()
    )
    mutirao.run(expect=3)

    mutirao("deny", mutirao.approvals()[0]["id"], "--reason", "not that one")
    mutirao.work()

    assert "refused.invalid:443 was denied: not that one" in model.of("developer")[1].last
    again, later = model.results[2:]
    assert again.startswith(
        "[Your sandbox was restarted. That ended any background process of yours, and changed no file.]"
    )
    assert "refused.invalid:443, which stays closed" in again
    assert later == "[exit status 0]"
    assert decisions(mutirao) == [("refused.invalid:443", False)] * 2


def test_rules_settle_a_host_without_asking_and_each_decision_names_its_rule(mutirao, model, site):
    through = f"curl -fsS --noproxy '' http://{site.address}/"
    model.script(sh(f"{through}; {through}; {FETCH}"), done())

    mutirao.run(permissions={"allow": [f"Network({site.address})"], "deny": ["Network(*.invalid)"]})

    assert model.results[0].startswith("from the site\nfrom the site\n")
    assert "refused.invalid:443, which stays closed" in model.results[0]
    assert [payload["rule"] for payload in mutirao.payloads("network.decided")] == [
        f"permissions: allow Network({site.address})",
        "permissions: deny Network(*.invalid)",
    ]


def test_a_command_that_tries_very_many_hosts_raises_one_small_approval(mutirao, model):
    model.script(sh("curl -s 'http://host[1-150].invalid/' >/dev/null"), done())
    mutirao.run(expect=3)

    (approval,) = mutirao.approvals()
    mutirao("deny", approval["id"])
    mutirao.work()

    assert model.results[0].count("A person will be asked") == 10
    assert len(model.results[0]) < 2000
    assert len(decisions(mutirao)) == 100


def test_a_check_gets_no_network_and_its_failure_names_the_host(mutirao, model):
    model.script(write("test_online.sh", FETCH), done(), sh("rm test_online.sh"), done())

    mutirao.run()

    assert "refused.invalid:443 was refused" in model.of("developer")[2].last


def test_the_hosts_of_setup_on_the_base_stay_open_to_setup_alone(mutirao, model, repo, site):
    mirror, other = (f"{name}.invalid:{site.server_port}" for name in ("mirror", "other"))
    repo.commit({"requirements.txt": f"http://{mirror}/base"})
    model.script(
        [write("requirements.txt", f"http://{mirror}/added"), call("run_setup")],
        sh(f"curl -fsS http://{mirror}/command"),
        [write("requirements.txt", f"http://{other}/other"), call("run_setup")],
        write("requirements.txt", f"http://{mirror}/gates"),
        done(),
    )

    mutirao.run("--setup", 'curl -fsS "$(cat requirements.txt)"', expect=3, prepare=MIRROR_DNS)
    for status in (3, 0):
        mutirao("deny", mutirao.approvals()[0]["id"])
        mutirao.work(expect=status, prepare=MIRROR_DNS)

    assert f"refused a connection to {mirror}" in model.results[2]
    assert f"refused a connection to {other}" in model.results[4]
    assert [path for path, _ in site.requests] == ["/base", "/added", "/gates"]
