"""A home as the first release stored it, which every later one must open and continue. Never remake the archive.

It is a backup of two tasks, played by a scripted model. One waits for approval of `tee`; the other's engine was
killed in the middle of a command. Each had written a file first.
"""

import tarfile
from pathlib import Path

import pytest
from support.backlogs import by_title
from support.harness import Repo
from support.model import done, verdict

ARCHIVE = Path(__file__).with_name("formats") / "1.tar.gz"


@pytest.fixture
def stored(mutirao, tmp_path, database_url):
    """On SQLite it is only unpacked, so that what opens is the stored file itself."""
    if database_url:
        mutirao("restore", ARCHIVE)
    else:
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(mutirao.home, filter="data")
    repo = Repo(tmp_path / "shop", files=None)
    ((base,),) = mutirao.sql('SELECT DISTINCT "commit" FROM bases')
    repo.git("fetch", "--quiet", *mutirao.home.glob("projects/*/mirror.git"), base)
    repo.git("reset", "--quiet", "--hard", base)
    mutirao.sql("UPDATE projects SET source = :source", source=str(repo.path))
    return repo


def test_a_home_of_the_first_format_opens_and_both_its_runs_continue(mutirao, model, stored):
    model.respond = lambda request: done() if request.role == "developer" else verdict()
    mutirao("doctor", "--verify")
    (approval,) = mutirao.approvals()
    assert approval["subject"] == "echo approved | tee approved.txt"

    mutirao("approve", approval["id"])
    mutirao("work", env={"MUTIRAO_RESUME_WINDOW": 10**10})
    mutirao("merge", *(task["id"] for task in by_title(mutirao).values()))

    results = {request.brief.split("\n")[2]: request.results[-1] for request in model.of("developer")}
    assert results["Ask first"].endswith("approved\n[exit status 0]")
    assert "outcome is unknown" in results["Be interrupted"]
    assert stored.files() == ["approved.txt", "asked.txt", "greeting.txt", "interrupted.txt", "test_greeting.sh"]
    mutirao("doctor", "--verify")
