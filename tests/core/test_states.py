from typing import get_args

import pytest

from mutirao.core.errors import UsageError
from mutirao.core.images import check_image
from mutirao.core.states import ContainerState, Resources, check_container_move

DIGEST = "@sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("current", "targets"),
    [
        (None, {"provisioning"}),
        ("provisioning", {"running", "failed", "removed"}),
        ("running", {"stopped", "failed", "removed"}),
        ("stopped", {"running", "failed", "removed"}),
        ("failed", {"provisioning"}),
        ("removed", {"provisioning"}),
    ],
)
def test_a_container_moves_only_along_its_lifecycle(current, targets):
    for target in targets:
        check_container_move(current, target)
    for target in set(get_args(ContainerState)) - targets:
        with pytest.raises(UsageError, match=f"cannot become {target}"):
            check_container_move(current, target)


@pytest.mark.parametrize("name", ["python", "example.org:5000/team/app"])
def test_an_image_needs_a_digest_or_a_tag_other_than_latest(name):
    for pin in (":3.12-slim", DIGEST, ":latest" + DIGEST):
        check_image(name + pin)
    for loose in ("", ":", ":latest", "@sha256:abc", ":1 --privileged"):
        with pytest.raises(UsageError, match=r"needs a digest|is not the name"):
            check_image(name + loose)


def test_a_container_has_two_cpus_4_gib_512_processes_and_no_network_by_default():
    assert vars(Resources()) == {"cpus": 2, "memory_mib": 4096, "processes": 512, "network": "none"}
