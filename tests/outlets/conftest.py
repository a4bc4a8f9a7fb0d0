import pytest
from outlets.receiving import receiving


@pytest.fixture
def receiver():
    with receiving() as started:
        yield started
