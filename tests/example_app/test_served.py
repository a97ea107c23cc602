"""The example as a newcomer starts it."""

import re

from tests.serving import uvicorn
from tests.support import wait_until


def test_it_works_from_the_first_start_even_in_a_pod(tmp_path):
    with uvicorn("example_app:app", tmp_path, workers=2, env={"KUBERNETES_SERVICE_HOST": "127.0.0.1"}) as server:
        wait_until(lambda: "Abandoned carts expired" in server.log)
        assert set(server.get("/").json()["next"]) == {"expire-carts", "refresh-prices", "sales-report"}
        server.post("/orders", json={"email": "a@example.com", "product": "mug"}).raise_for_status()
        wait_until(lambda: "Your receipt for mug: 14.00" in server.log)
        report = server.get("/sales").json()
        assert report["low_cents"] < report["mean_cents"] < report["high_cents"]
        password = re.search(r"password (\S+)", server.log)[1]
        assert [server.get("/cron/", auth=("admin", each)).status_code for each in ("guess", password)] == [401, 200]
        assert server.terminate() == 0
        assert "Traceback" not in server.log
