import pytest
from support.engines import ENGINES, needs_engines
from support.runners import Runners


@pytest.fixture(params=[pytest.param(name, marks=needs_engines) for name in ENGINES])
def engine(request, engine_named, mutirao):
    """It is the only one that `mutirao` can find."""
    engine = engine_named(request.param)
    mutirao.env |= engine.env | {"MUTIRAO_SANDBOX": engine.name}
    yield engine
    mutirao.close()
    engine.wait_until_empty()


@pytest.fixture
def runners(server, repo):
    return Runners(server, repo)
