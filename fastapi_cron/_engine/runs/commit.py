"""Writing runs under their claims. An ending and its consequences are written as one fenced step.

A consequence is a change to a record, such as moving a schedule. A store cannot change a row and a record in one
transaction, so an ending that has consequences takes three writes:

1. The ending is saved in the row, which stays `running` and keeps its key. This write is checked against the claim.
2. The records are changed. They were read before step 1, so the change is refused if anyone has acted on them since.
3. The row gets its final state, which frees its key.

If the node dies after step 1, the rescuer completes the saved ending. If it has lost its claim, nothing happens at all.
"""

from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from typing import NamedTuple

from fastapi_cron._engine.runs.body import SavedEnding
from fastapi_cron._engine.runs.claims import Claim
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.clock import Clock
from fastapi_cron.stores.base import Change, Row


class Consequence(NamedTuple):
    """A change that goes with an ending."""

    claim: Claim
    change: Change
    applied: Callable[[], None]
    """Called once the change has been made."""


Planner = Callable[[Sequence[Claim]], Awaitable[list[Consequence]]]
"""Reads what it needs, and returns the consequences of some endings. It may also replace a claim's ending.

It is asked again after a conflict or a crash, so it must return nothing for a consequence that has taken effect.
"""


class Committer:
    """Writes the progress or the ending of claimed runs."""

    def __init__(self, store: StoreClient, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._planners: list[Planner] = []

    def subscribe(self, planner: Planner) -> None:
        """Have a planner asked for the consequences of every stored ending."""
        self._planners.append(planner)

    async def write_progress(self, claims: Sequence[Claim]) -> list[Claim]:
        """Write the progress and data of runs that are executing. Returns the claims whose write was refused."""
        rows = []
        for claim in claims:
            if claim.if_abandoned:
                run = copy(claim.run)
                rows.append(self._row_with_ending(claim, run, claim.if_abandoned(run, self._clock.now())))
            else:
                rows.append(self._leased(claim, claim.run.row(claim.next_token(ending=False))))
        return await self._write_under_claims(claims, rows)

    async def write_endings(self, claims: Sequence[Claim]) -> list[Claim]:
        """Write endings, each with its consequences. Returns the claims whose write was refused."""
        refused: list[Claim] = []
        for planner in self._planners:
            refused += await self._apply_consequences(planner, _without(claims, refused))
        claims = _without(claims, refused)
        done = await self._store.update([(claim.run.token.text, claim.run.row(claim.token.final)) for claim in claims])
        for claim, written in zip(claims, done, strict=True):
            if written:
                claim.run.token = claim.token.final
            else:
                refused.append(claim)
        return refused

    async def _apply_consequences(self, planner: Planner, claims: Sequence[Claim]) -> list[Claim]:
        refused: list[Claim] = []
        while claims and (consequences := await planner(claims)):
            claims = list(dict.fromkeys(each.claim for each in consequences))
            rows = [self._row_with_ending(claim, copy(claim.run), claim.ending) for claim in claims if claim.ending]
            refused += await self._write_under_claims(claims, rows)
            fenced = set(_without(claims, refused))
            consequences = [each for each in consequences if each.claim in fenced]
            verdicts = await self._store.swap_each([each.change for each in consequences])
            claims = []
            for consequence, verdict in zip(consequences, verdicts, strict=True):
                if verdict == "applied":
                    consequence.applied()
                else:
                    claims.append(consequence.claim)
        return refused

    async def _write_under_claims(self, claims: Sequence[Claim], rows: Sequence[Row]) -> list[Claim]:
        done = await self._store.update([(claim.run.token.text, row) for claim, row in zip(claims, rows, strict=True)])
        for claim, row, written in zip(claims, rows, done, strict=True):
            if written:
                claim.run.token = read_token(row.token)
        return [claim for claim, written in zip(claims, done, strict=True) if not written]

    def _row_with_ending(self, claim: Claim, run: RunData, ending: Ending) -> Row:
        """A row that is still running, with the ending saved in its body. `run` is a copy that has ended."""
        run.ending = SavedEnding(
            state=run.state, due=run.due, event=ending.event, reason=ending.reason, next_fire=ending.next_fire
        )
        run.state = "running"
        return self._leased(claim, run.row(claim.next_token(ending=True)))

    def _leased(self, claim: Claim, row: Row) -> Row:
        return row._replace(due=self._clock.now() + claim.lease)


def _without(claims: Sequence[Claim], unwanted: Sequence[Claim]) -> Sequence[Claim]:
    if not unwanted:
        return claims
    dropped = set(unwanted)
    return [claim for claim in claims if claim not in dropped]
