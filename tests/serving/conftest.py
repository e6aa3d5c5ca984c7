import pytest

from served import finder, searcher_at
from standins import chat_endpoint


@pytest.fixture(scope="session")
def searcher():
    """The settings of a searcher that finds what is "at [x1, y1, x2, y2]" on its grid, and nothing else."""
    with chat_endpoint(finder) as (url, _):
        yield searcher_at(url)
