import pytest

from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.conformance import StoreConformance
from tests.servers import STORES


class TestConformance(StoreConformance):
    @pytest.fixture(params=STORES)
    def store(self, request, url_of):
        return store_from_url(url_of(request.param))
