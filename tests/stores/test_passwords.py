"""A password that was not percent-encoded may be misread, but no part of it is ever shown."""

import traceback
from random import Random

import pytest

from fastapi_cron import ConfigurationError
from fastapi_cron.stores import store_from_url

SECRET = "hunter2"
PIECES = [SECRET, SECRET, "12", *"@:/?#&=,[]%; "]


@pytest.mark.parametrize(
    "written",
    [
        "postgresql://app:{}@db.invalid:5432/shop?sslmode=require",
        "postgresql://app:{}@a.invalid,b.invalid/shop",
        "mysql://app:{}@db.invalid/shop",
        "rediss://:{}@db.invalid/0",
        "redis+sentinel://app:{}@a.invalid,b.invalid/jobs/0",
        "redis+cluster://app:{}@a.invalid,b.invalid",
    ],
)
def test_no_part_of_a_password_is_shown(written):
    dice = Random(0)
    for _ in range(400):
        url = written.format("".join(dice.choices(PIECES, k=dice.randint(1, 6))))
        try:
            shown = str(store_from_url(url))
        except ConfigurationError as error:
            shown = "".join(traceback.format_exception(error))
        assert SECRET not in shown, url
