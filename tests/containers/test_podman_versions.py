"""What Podman is asked on hosts that the tests cannot set up. A script stands in for it, and notes its arguments."""

import asyncio
import json
import os

import pytest

from mutirao.core.states import Resources
from mutirao.sandbox.engines import ContainerSpec, Engine


@pytest.fixture
def arguments_for(tmp_path, monkeypatch):
    def start_and_remove(version="4.3.1", rootless=True, controllers=None):
        host = {"security": {"rootless": rootless}, "cgroupControllers": controllers}
        info = json.dumps({"host": host, "version": {"Version": version}})
        answers = f"case $1 in info) echo '{info}';; run) echo 'mutirao: up';; esac"
        (program := tmp_path / "podman").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n{answers}\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        spec = ContainerSpec(
            name="one", image="a:1", resources=Resources(), folder=tmp_path, git_objects=None, labels={}
        )

        async def both():
            (await Engine("podman").run(spec))[1].close()
            await Engine("podman").remove(["one"])

        asyncio.run(both())
        return {word.partition("=")[0] for word in (tmp_path / "asked").read_text().split()}

    return start_and_remove


@pytest.mark.parametrize(
    ("rootless", "controllers", "limits"),
    [
        (True, ["memory", "pids"], {"--memory", "--pids-limit"}),
        (True, ["cpu", "io", "memory", "pids"], {"--cpu-quota", "--memory", "--pids-limit"}),
        (True, None, set()),
        (False, None, {"--cpu-quota", "--memory", "--pids-limit"}),
    ],
)
def test_without_root_only_the_limits_that_the_user_may_set_are_asked_for(arguments_for, rootless, controllers, limits):
    asked = arguments_for(rootless=rootless, controllers=controllers)
    assert asked & {"--cpu-quota", "--memory", "--pids-limit"} == limits


@pytest.mark.parametrize(("version", "at_once"), [("3.4.4", False), ("4.0.0", True), ("10.1.0", True)])
def test_a_removal_skips_the_wait_where_podman_has_that_option(arguments_for, version, at_once):
    assert ("--time" in arguments_for(version)) == at_once
