"""Waking workflows, because something has been added to their journals."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.change_hints import CHANGED
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import Heads
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import Row


@dataclass(slots=True)
class News:
    """What there is to tell one workflow."""

    wakes: bool = True
    known_to: str | None = None
    """The id of a claim under which the workflow has learnt all of it already."""
    progress: tuple[float, str] | None = None


class Waker:
    """Makes a suspended workflow due. If it is running, its token is changed, so it cannot be suspended unawares."""

    def __init__(self, env: Environment, store: StoreClient) -> None:
        self.on_hints = Hook[Heads]()
        """Called with hints for the nodes that are executing workflows which have been woken."""
        self._env = env
        self._store = store

    async def tell(self, news: Mapping[str, News]) -> dict[str, Row]:
        """Tell workflows their news, which must be stored already. Returns their rows as they were."""
        found = rows = await self._store.bodies_by_id(list(news))
        while refused := await self._write(
            [(row, new) for row in rows.values() if (new := self._told(row, news[row.id]))]
        ):
            rows = await self._store.bodies_by_id(refused)
        return found

    async def wake(self, row: Row) -> None:
        """Wake one workflow, whose row may have been read before its news was stored."""
        woken = self._told(row, News())
        if woken is None or await self._write([(row, woken)]):
            await self.tell({row.id: News()})

    def _told(self, row: Row, news: News) -> Row | None:
        """What to write, if anything."""
        if row.state not in ("queued", "running"):
            return None
        token = read_token(row.token)
        # The write that suspends a workflow leaves its claim's id in the token, followed by a full stop.
        wakes = news.wakes and token.claim_id.removesuffix(".") != news.known_to
        if row.state == "running":
            return row._replace(token=token.with_wake().text) if wakes and not token.cancel else None
        run = RunData.load(row, {})
        has_advanced = news.progress is not None and int(news.progress[0]) > int(run.progress or 0)
        if not run.waiting_for or not (wakes or has_advanced):
            return None  # If it is queued for another reason, it reads its journal when it starts.
        if news.progress and has_advanced:  # Another relay may have told it of later progress.
            run.progress, run.message = news.progress
        if wakes:
            outcomes.make_due(run, self._env.clock.now())
        return run.row(read_token(self._env.unique_id()))

    async def _write(self, writes: list[tuple[Row, Row]]) -> list[str]:
        """Replace the first row of each pair by the second, and return the ids of those that had changed."""
        done = await self._store.update([(old.token, new) for old, new in writes])
        if hints := {CHANGED + new.id: 0 for _, new in writes if new.state == "running"}:
            self.on_hints(hints)
        return [old.id for (old, _), written in zip(writes, done, strict=True) if not written]
