import pytest
from scripted_upstream import scripted_upstream

import splitveil_client


@pytest.fixture
def server():
    with scripted_upstream() as server:
        yield server


@pytest.fixture
def upstream(server, tmp_path):
    with splitveil_client.upstream(server.url, api_key="the-upstream-key", home=tmp_path) as upstream:
        yield upstream
