import pytest
from support.nodes import Cluster


@pytest.fixture
def cluster(mutirao):
    return Cluster(mutirao)
