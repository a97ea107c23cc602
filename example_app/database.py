"""The shop's own SQLite database. Routes and jobs reach it through the same dependency."""

import logging
import os
import random
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI

log = logging.getLogger("shop")

PRODUCTS = {"coffee": 1250, "tea": 700, "cocoa": 950, "mug": 1400, "kettle": 4900, "grinder": 6500}
SCHEMA = [
    "CREATE TABLE IF NOT EXISTS products (name TEXT PRIMARY KEY, cents INTEGER NOT NULL)",
    """CREATE TABLE IF NOT EXISTS carts (
        id INTEGER PRIMARY KEY, email TEXT, product TEXT, touched REAL, state TEXT DEFAULT 'open')""",
    "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, email TEXT, product TEXT, cents INTEGER, placed REAL)",
    "CREATE TABLE IF NOT EXISTS mail (key TEXT PRIMARY KEY, email TEXT, subject TEXT, sent REAL)",
    "CREATE TABLE IF NOT EXISTS payments (key TEXT PRIMARY KEY, order_id INTEGER, cents INTEGER)",
    "CREATE TABLE IF NOT EXISTS operators (name TEXT PRIMARY KEY, password TEXT NOT NULL)",
]


def folder() -> Path:
    """Where the shop keeps its database and its exports."""
    return Path(os.environ.get("SHOP_FOLDER", ".shop"))


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """A connection that commits if the block succeeds, and rolls back if it raises."""
    # FastAPI and fastapi_cron may run a dependency and its user on different threads.
    with closing(sqlite3.connect(folder() / "shop.db", timeout=10, check_same_thread=False)) as db, db:
        db.row_factory = sqlite3.Row
        yield db


def get_db() -> Iterator[sqlite3.Connection]:
    """One transaction for each request, and one for each run of a job."""
    with transaction() as db:
        yield db


Db = Annotated[sqlite3.Connection, Depends(get_db)]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """The app's own lifespan. It starts before any job, and ends after the last."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with transaction() as db:
        db.execute("BEGIN IMMEDIATE")  # Several workers start at once, and one of them fills the shop.
        for statement in SCHEMA:
            db.execute(statement)
        if not db.execute("SELECT 1 FROM operators").fetchone():
            _fill(db)
        (password,) = db.execute("SELECT password FROM operators").fetchone()
    if "SHOP_PASSWORD" not in os.environ:
        log.info("The dashboard is at /cron. Sign in as admin, with the password %s", password)
    yield


def _fill(db: sqlite3.Connection) -> None:
    """Make up a month of orders, and some carts that are about to be abandoned."""
    now, chance = time.time(), random.Random(0)
    db.execute("INSERT INTO operators VALUES ('admin', ?)", (secrets.token_urlsafe(9),))
    db.executemany("INSERT INTO products VALUES (?, ?)", PRODUCTS.items())
    orders = [
        (f"customer{chance.randrange(300)}@example.com", product, cents, now - chance.uniform(0, 30 * 86400))
        for product, cents in chance.choices(list(PRODUCTS.items()), k=5000)
    ]
    db.executemany("INSERT INTO orders (email, product, cents, placed) VALUES (?, ?, ?, ?)", orders)
    carts = [(f"customer{n}@example.com", chance.choice(list(PRODUCTS)), now - 1820 + 10 * n) for n in range(60)]
    db.executemany("INSERT INTO carts (email, product, touched) VALUES (?, ?, ?)", carts)
