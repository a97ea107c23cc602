"""Results and exceptions on their way back."""

import pickle
import threading
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from fastapi_cron import ResultError, Retry, RunFailedError, StoreError
from fastapi_cron._processes.pickling import Failure, unpickle_parts
from fastapi_cron._util.text import describe_error
from tests.background import jobs
from tests.background.jobs import Declined
from tests.background.support import execute, result
from tests.support import running


class Doubling(Exception):
    def __init__(self, name):
        super().__init__(f"no such {name}")


class Mixin:
    pass


def local_error():
    class Local(Mixin, LookupError):
        pass

    return Local("mine")


def invalid():
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(int).validate_python("x")
    return caught.value


def carried(error):
    return pickle.loads(pickle.dumps(Failure.of(error))).rebuild()


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KeyError("a"), KeyError),
        (FileNotFoundError(2, "No such file", "a.txt"), FileNotFoundError),
        (Declined(code=51), Declined),
        (Doubling("user"), Doubling),
        (ValueError(threading.Lock()), ValueError),
        (local_error(), LookupError),
        (invalid(), ValidationError),
        (ExceptionGroup("some", [KeyError("a")]), ExceptionGroup),
        (ExceptionGroup("some", [Declined(code=1)]), Exception),
        (SystemExit(3), SystemExit),
        (KeyboardInterrupt(), RuntimeError),
    ],
)
def test_an_exception_keeps_its_words_and_the_nearest_type_that_can_be_imported(error, kind):
    arrived = carried(error)
    assert isinstance(arrived, kind)
    assert describe_error(arrived) == describe_error(error)


def test_an_exception_keeps_the_attributes_that_can_be_pickled():
    assert carried(Declined(code=51)).code == 51
    assert carried(Retry(after="2m")).after.total_seconds() == 120
    assert carried(StoreError("down", ["a"])).run_id == "a"


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.binary() | st.text() | st.integers()), st.integers(1, 40))
def test_a_pickle_loads_however_it_is_cut(value, size):
    data = pickle.dumps(value)
    assert unpickle_parts(data[start : start + size] for start in range(0, len(data), size)) == value


async def test_an_exception_that_cannot_be_pickled_comes_back_with_its_traceback_and_is_retried():
    async with running(jobs.decline) as registry:
        with pytest.raises(Declined, match="declined with 51") as caught:
            await execute(registry, jobs.decline)
        run = await (await registry.get(jobs.decline)).last_run()
    assert [each.outcome for each in run.attempts] == ["failed", "failed"]
    for text in ("".join(traceback.format_exception(caught.value)), run.attempts[0].traceback):
        assert "raise Declined(code=51) from cause" in text
        assert "ZeroDivisionError" in text


async def test_no_exception_harms_the_parent_or_costs_the_child():
    async with running(jobs.throw, jobs.pid) as registry:
        pid = await result(registry, jobs.pid)
        for name in ("SystemExit", "KeyboardInterrupt", "GeneratorExit", "CancelledError", "StopIteration"):
            with pytest.raises(RunFailedError):
                await result(registry, jobs.throw, name=name)
        assert await result(registry, jobs.pid) == pid


async def test_a_result_that_cannot_travel_does_not_fail_its_run(caplog):
    async with running(jobs.give_lock, jobs.give_object, jobs.give_local_model) as registry:
        with pytest.raises(ResultError, match="cannot travel as JSON"):
            await execute(registry, jobs.give_lock)
        assert "cannot be pickled" in caplog.text
        assert (await execute(registry, jobs.give_object)).code == 7
        with pytest.raises(ResultError, match="cannot travel as JSON"):
            await result(registry, jobs.give_object)
        assert "its result is not kept" in caplog.text
        assert await execute(registry, jobs.give_local_model) == {"total": 3}


async def test_data_that_cannot_be_saved_fails_the_run_instead_of_a_retry():
    async with running(jobs.keep_a_set) as registry:
        with pytest.raises(RunFailedError, match="data cannot be saved"):
            await result(registry, jobs.keep_a_set)
