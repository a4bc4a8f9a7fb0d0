from contextlib import closing

import pytest
from support.gitea import Gitea, GiteaRepo, needs_gitea
from support.github import GitHubRepo
from support.gitlab import GitLabRepo


@pytest.fixture(autouse=True)
def _without_a_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def gitea_server():
    with closing(Gitea()) as server:
        yield server


@pytest.fixture
def gitea(gitea_server, tmp_path):
    return GiteaRepo(gitea_server, tmp_path)


@pytest.fixture
def github(tmp_path):
    with closing(GitHubRepo(tmp_path)) as stand_in:
        yield stand_in


@pytest.fixture
def gitlab(tmp_path):
    with closing(GitLabRepo(tmp_path)) as stand_in:
        yield stand_in


@pytest.fixture(params=[pytest.param("gitea", marks=needs_gitea), "github", "gitlab"])
def hosted(request):
    """A repository on each forge, with what its people can do there."""
    return request.getfixturevalue(request.param)
