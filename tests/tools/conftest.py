import pytest
from support.model import done


@pytest.fixture
def use(mutirao, model):
    """Have a developer make some calls in one reply, and return their results."""

    def use(*calls, flags=(), **options):
        model.script(list(calls), done())
        mutirao.run(*flags, check="", **options)
        return model.results

    return use
