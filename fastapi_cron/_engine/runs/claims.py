"""The stored runs that this node holds, or may hold without knowing it."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.keeper import Decide
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.tokens import Token, read_token
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import Query, Row


class Claim:
    """This node's right to write one run, from claiming it until its ending is stored or the claim is lost."""

    ending: Ending | None = None
    """How the attempt ended, once it has."""
    if_abandoned: Decide | None = None
    """Set at shutdown, if the attempt would not stop: how it ends when the lease runs out."""
    _revision = 0

    def __init__(self, run: RunData, token: Token, lease: int) -> None:
        self.run = run
        self.token = token
        """The token that the claim was made with."""
        self.lease = lease

    def next_token(self, *, ending: bool) -> Token:
        """A token for the next write under this claim."""
        self._revision += 1
        return Token.of(self.token.claim_id, self._revision, ending=ending, cancel=self.run.token.cancel)

    def current_token(self) -> Token | None:
        """The token of the latest write under this claim, or `None` once the run's ending has been stored."""
        token = self.run.token  # It is read once, because the node's loop may replace it at any moment.
        return token if token.claim_id == self.token.claim_id else None

    def still_holds(self, row: Row | None) -> bool:
        """Whether a row that was just read is still running under this claim."""
        return row is not None and row.state == "running" and read_token(row.token).claim_id == self.token.claim_id


class Claims:
    """The claims by run id. They are changed only on the node's loop, and renewed from the heartbeat's thread."""

    def __init__(self, env: Environment) -> None:
        self.on_doubt = Hook[()]()
        """Called when a request for claims gets no answer."""
        self.on_refused = Hook[Claim, Row | None]()
        """Called with a claim whose renewal was refused, and with its row as the store has it."""
        self.on_odd_lease = Hook[()]()
        """Called when a run needs an early renewal, or more frequent ones."""
        self._env = env
        self._held: dict[str, Claim] = {}
        self._in_flight: dict[str, int] = {}
        """When each request for claims was sent whose answer has not been read yet, by token."""
        self._in_doubt: set[str] = set()
        """The tokens of the requests that got no answer."""
        leases = [each.rule.lease for each in env.catalog.schedules.values() if each.rule.lease]
        self._shortest_lease = min([env.settings.lease, *leases])

    @property
    def in_use(self) -> bool:
        """Whether this node holds a claim, or is asking for one."""
        return bool(self._held or self._in_flight)

    @property
    def shortest_lease(self) -> int:
        """The shortest among the declared leases and those of the runs claimed so far."""
        return self._shortest_lease

    def lease_of(self, run: RunData) -> int:
        """How long each renewal of this run's claim lasts."""
        return run.lease or self._env.settings.lease

    def get(self, run_id: str) -> Claim | None:
        """This node's claim on a run, if it has one."""
        return self._held.get(run_id)

    def is_held(self, claim: Claim) -> bool:
        """Whether this very claim is still held."""
        return self._held.get(claim.run.known_id) is claim

    def hold(self, run: RunData) -> None:
        """Keep renewing a run that has just been claimed."""
        claim = self._held[run.known_id] = Claim(run, run.token, self.lease_of(run))
        if run.lease and (claim.lease < self._shortest_lease or claim.lease != run.due - run.since):
            self._shortest_lease = min(self._shortest_lease, claim.lease)
            self.on_odd_lease()

    def drop(self, claim: Claim) -> None:
        """Stop renewing a claim."""
        del self._held[claim.run.known_id]

    def is_own(self, row: Row) -> bool:
        """Whether a running row is held here, or may turn out to be."""
        return row.token in self._in_flight or row.token in self._in_doubt or self._has_claim(row)

    @contextmanager
    def requesting(self) -> Iterator[Token]:
        """A new token to claim runs with. If the block fails, `recover` later finds the runs that it did get."""
        token = read_token(self._env.unique_id())
        self._in_flight[token.text] = self._env.clock.now()
        try:
            yield token
        except BaseException:
            self._in_doubt.add(token.text)
            self.on_doubt()
            raise
        finally:
            del self._in_flight[token.text]

    async def recover(self, store: StoreClient) -> list[Row]:
        """The rows that unanswered requests did claim, with their leases renewed."""
        if not (tokens := set(self._in_doubt)):
            return []
        rows = await self._renew_requests(store, tokens)
        self._in_doubt -= tokens
        return rows

    async def renew(self, store: StoreClient, slow_after: int) -> None:
        """Renew every claim, and those of requests that are older than `slow_after`. Any thread may call this."""
        now = self._env.clock.now()
        by_lease: dict[int, list[Claim]] = {}
        for claim in self._held.copy().values():
            by_lease.setdefault(claim.lease, []).append(claim)
        for lease, claims in by_lease.items():
            tokens = {claim: token for claim in claims if (token := claim.current_token())}
            kept = await store.renew([(claim.run.id, token.text) for claim, token in tokens.items()], now + lease)
            if refused := [claim for claim, held in zip(tokens, kept, strict=True) if not held]:
                await self._renew_changed(store, refused, now + lease)
        # A blocked loop cannot read the answer to its last request, but it will execute those runs later.
        if slow := {token for token, sent in self._in_flight.copy().items() if now - sent >= slow_after}:
            await self._renew_requests(store, slow)

    def _has_claim(self, row: Row) -> bool:
        claim = self._held.get(row.id)
        return claim is not None and claim.still_holds(row)

    async def _renew_changed(self, store: StoreClient, claims: Sequence[Claim], until: int) -> None:
        """A claim survives a change of token by a cancel, or by a write whose answer a blocked loop has not read."""
        rows = await store.rows_by_id([claim.run.id for claim in claims if self.is_held(claim)], brief=True)
        held = [rows[claim.run.id] for claim in claims if claim.still_holds(rows.get(claim.run.id))]
        await store.renew([(row.id, row.token) for row in held], until)
        for claim in claims:
            self._env.call_soon(self.on_refused, claim, rows.get(claim.run.id))

    async def _renew_requests(self, store: StoreClient, tokens: Collection[str]) -> list[Row]:
        """Renew the rows that these requests have claimed and that have not been started, and return them."""
        # A long outage leaves thousands of tokens, and then one pass over all running rows is quicker.
        query = Query(["running"], token=next(iter(tokens)) if len(tokens) == 1 else None)
        # Started runs are left out before the renewal, because by the time of its answer they may have ended.
        rows = [row for row in await store.find_all(query, sys.maxsize) if row.token in tokens]
        rows = [row for row in rows if not self._has_claim(row)]
        until = self._env.clock.now() + self._env.settings.lease
        return list(compress(rows, await store.renew([(row.id, row.token) for row in rows], until)))
