from contextlib import closing

import pytest
from hypothesis import settings
from support.crashes import EXHAUSTIVE
from support.engines import Engine
from support.harness import Mutirao, Repo
from support.ideas import Founder, script_team
from support.model import ScriptedServer
from support.postgres import Postgres, needs_postgres
from support.site import Echo, serving
from support.web import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


ON_BOTH_DATABASES = {"store", "engine", "team", "actions", "ideas", "web"}


def pytest_generate_tests(metafunc):
    named = metafunc.definition.get_closest_marker("database")
    choices = {"sqlite": (), "postgresql": needs_postgres}
    chosen = [pytest.param(name, marks=choices[name]) for name in (named.args if named else choices)]
    for fixture in {"database_url", "shared_database_url"}.intersection(metafunc.fixturenames):
        if named or metafunc.definition.path.parent.name in ON_BOTH_DATABASES:
            metafunc.parametrize(fixture, chosen, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not EXHAUSTIVE:
        pytest.skip("set EXHAUSTIVE=1 for the long scenarios")


@pytest.fixture
def model():
    server = ScriptedServer()
    yield server
    server.close()
    assert server.faults == []


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


def _database(request):
    """None stands for SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres")
    yield (url := server.create())
    server.drop(url)


database_url = pytest.fixture(_database, name="database_url")
shared_database_url = pytest.fixture(_database, name="shared_database_url", scope="module")


@pytest.fixture
def mutirao(tmp_path, repo, model, database_url):
    harness = Mutirao(tmp_path, repo, model, database_url)
    yield harness
    harness.close()
    log = harness.home / "engine.log"
    assert not log.exists(), log.read_text()


@pytest.fixture
def founder(mutirao, model):
    script_team(model)
    return Founder(mutirao)


@pytest.fixture
def server(mutirao):
    running = Server(mutirao)
    yield running
    if running.command.process.is_alive():
        running.stop()


@pytest.fixture(scope="session")
def engine_named():
    started = {}
    yield lambda name: started.get(name) or started.setdefault(name, Engine(name))
    for engine in started.values():
        engine.close()


@pytest.fixture
def site():
    with serving(Echo) as server:
        yield server
