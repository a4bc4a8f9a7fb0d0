from contextlib import closing

import pytest
from support.gitea import Gitea, GiteaRepo, needs_gitea


@pytest.fixture(scope="session")
def gitea_server():
    with closing(Gitea()) as server:
        yield server


@pytest.fixture
def gitea(gitea_server, tmp_path):
    return GiteaRepo(gitea_server, tmp_path)


@pytest.fixture(params=[pytest.param("gitea", marks=needs_gitea), "github", "gitlab"])
def hosted(request):
    """A repository on each forge, with what its people can do there."""
    return request.getfixturevalue(request.param)
