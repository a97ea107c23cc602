"""`session=` in virtual time."""

from datetime import timedelta

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from fastapi_cron import ScheduleError, ScheduleModule, SchedulerRegistry, task
from fastapi_cron.testing import FakeTime


@task
def receipt(): ...


@pytest.mark.parametrize(("ending", "runs"), [("commit", 1), ("rollback", 0), ("close", 0), ("savepoint", 0)])
def test_a_run_follows_the_users_transaction(tmp_path, ending, runs):
    app, engine = FastAPI(lifespan=ScheduleModule(services=[receipt])), create_engine(f"sqlite:///{tmp_path}/app.db")

    @app.post("/")
    def order(registry: SchedulerRegistry = Depends()):
        with Session(engine) as db:
            savepoint = db.begin_nested() if ending == "savepoint" else None
            registry.sync.using(session=db).enqueue(receipt)
            assert registry.sync.runs() == []
            savepoint.rollback() if savepoint else getattr(db, ending)()
            db.commit()

    with FakeTime(app) as time, TestClient(app) as client:
        client.post("/")
        assert len(time.drain()) == runs
    engine.dispose()


def test_time_moves_to_an_instant_but_not_back():
    app = FastAPI(lifespan=ScheduleModule(services=[receipt]))
    with FakeTime(app, now="2027-01-31 00:00") as time, TestClient(app):
        time.advance("2027-02-28 09:00")
        assert time.now.isoformat() == "2027-02-28T09:00:00+00:00"
        with pytest.raises(ScheduleError, match="cannot go back"):
            time.advance(time.now - timedelta(seconds=1))
