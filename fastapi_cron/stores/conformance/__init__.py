"""The tests that every store must pass. They need pytest."""

import pytest

# pytest explains a failed `assert` only in modules that it has been told about before they are imported.
pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in ("connections", "finding", "lanes", "limits", "model", "queries", "records", "rows")
    )
)

from fastapi_cron.stores.conformance.connections import ConnectionChecks  # noqa: E402
from fastapi_cron.stores.conformance.finding import FindingChecks  # noqa: E402
from fastapi_cron.stores.conformance.lanes import LaneChecks  # noqa: E402
from fastapi_cron.stores.conformance.limits import LimitChecks  # noqa: E402
from fastapi_cron.stores.conformance.model import ModelChecks  # noqa: E402
from fastapi_cron.stores.conformance.queries import QueryChecks  # noqa: E402
from fastapi_cron.stores.conformance.records import RecordChecks  # noqa: E402
from fastapi_cron.stores.conformance.rows import RowChecks  # noqa: E402

__all__ = ["StoreConformance"]


class StoreConformance(
    RowChecks, QueryChecks, FindingChecks, LaneChecks, RecordChecks, LimitChecks, ConnectionChecks, ModelChecks
):
    """Subclass this under a name that starts with `Test`, and give it a `store` fixture that returns your `Store`.

    Each test works in new namespaces and leaves its data there, so use a server that you can throw away.
    """
