"""Choosing which due runs start, when some of them have limits, take turns, or need a child process.

A round reads the first runs of its lanes and their ledgers, and decides about each run in turn. It then writes the
ledgers and the gates, and last the runs: those that start are claimed, and those that must wait for a key are moved
behind its gate. If another node has written a ledger or a gate first, the runs that depend on it are left as they were.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.limits.key_lines import FAIRNESS, PLACE, KeyLines, Line
from fastapi_cron._engine.runs.limits.ledgers import Ledger, Ledgers, Limit
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import ClaimRequest, StoredKeeper
from fastapi_cron._engine.runs.waiting_lanes import WaitingLane
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import TURNS_PER_MILLISECOND
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import NEVER, SECOND
from fastapi_cron._util.tasks import await_all
from fastapi_cron.stores.base import MAX_BATCH, Row, in_turn

RECHECK = SECOND
"""How often a job's full `concurrency` is checked. The node that frees a place checks at once."""
CONTESTED = 50
"""The pause after finding only runs that another node is in the middle of claiming."""
EARLY_LEDGERS = 8
"""With no more lanes than this, their ledgers are read together with their runs, which saves a round trip."""


def place_key(group: str) -> str:
    """The key of the gates that wait for a place under this value of a `concurrency_key`."""
    return PLACE + group


def group_of(run: RunData, job: Job) -> str:
    """The value of a run's `concurrency_key`, or nothing if its job has no such option."""
    if not job.policy.concurrency_key:
        return ""
    return run.group if run.new_args is None else job.key_value(run.args, job.policy.concurrency_key)


@dataclass(eq=False, slots=True)
class _Candidate:
    row: Row
    run: RunData
    lane: WaitingLane
    source: Line | None
    group: str
    job_limit: Limit | None
    key_limit: Limit | None
    tenant: str | None
    """The key of its value of `fairness_key`."""

    @property
    def limit_keys(self) -> list[str]:
        keys = [place_key(self.group)] if self.lane.job.policy.concurrency_key else []
        return [*keys, self.key_limit.name] if self.key_limit else keys


class Round:
    """One round of admission, for lanes whose runs compete for the same slots."""

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        ledgers: Ledgers,
        keeper: StoredKeeper,
        lanes: Sequence[WaitingLane],
        key_lines: Mapping[WaitingLane, KeyLines],
        room: Callable[[WaitingLane], int],
    ) -> None:
        self.emptied: list[WaitingLane] = []
        """The lanes that turned out to have no more due runs."""
        self._env = env
        self._store = store
        self._reader = ledgers
        self._keeper = keeper
        self._lanes = lanes
        self._key_lines = key_lines
        self._room = room
        self._ledgers: dict[Limit, Ledger] = {}
        self._candidates: dict[WaitingLane, list[_Candidate]] = {lane: [] for lane in lanes}
        self._all_seen: set[WaitingLane] = set()
        self._starting: dict[_Candidate, int] = {}
        """The runs to start, each with the instant at which its ledgers count that start."""
        self._moving: dict[_Candidate, Line] = {}
        self._moved = read_token(env.unique_id())
        self._paused: set[Line] = set()
        self._blocked: dict[WaitingLane, int] = {}

    async def run(self, lease: int) -> list[Row]:
        """Start what can start, and return the claimed rows."""
        hints = {lane: lane.hints for lane in self._lanes}
        try:
            await self._read()
            with self._keeper.claiming() as request:
                for candidate in heapq.merge(*map(self._in_order, self._lanes), key=lambda each: in_turn(each.row)):
                    self._decide(candidate, request)
                claimed, gone = await self._write(request, lease)
        except BaseException:
            for lines in self._key_lines.values():
                lines.abandon_round()
            raise
        for lane, candidates in self._candidates.items():
            arrivals = [each.row for each in candidates if each.source is None]
            if lane in self._key_lines:
                moved = sum(each.lane is lane and each.source is None for each in self._moving)
                self._key_lines[lane].end_round(arrivals, moved, backlog=bool(arrivals) and lane not in self._all_seen)
            if lane.hints == hints[lane]:  # Otherwise a run has arrived or ended meanwhile.
                lane.blocked_until = self._blocked.get(lane, 0)
                if lane in self._all_seen and gone.issuperset(row.id for row in arrivals):
                    self.emptied.append(lane)
        return claimed

    async def _read(self) -> None:
        # A lane that was at its job's limit probably still is, and then its runs need not be read.
        await self._read_ledgers(Limit.of_job(lane.job) for lane in self._lanes if lane.blocked_until)
        lanes = [lane for lane in self._lanes if not self._is_blocked(lane)]
        crowded = [lane for lane in lanes if lane in self._key_lines and self._key_lines[lane].congested]
        early = [Limit.of_job(lane.job) for lane in lanes] if len(lanes) <= EARLY_LEDGERS else []
        await await_all(
            self._read_together([lane for lane in lanes if lane not in crowded]),
            self._read_ledgers(early),
            *map(self._read_crowded, crowded),
            *(self._read_lines(lane) for lane in lanes if lane.gates or lane.woken),
        )
        candidates = [each for some in self._candidates.values() for each in some]
        await await_all(
            self._read_ledgers(limit for each in candidates for limit in (each.job_limit, each.key_limit)),
            *(self._read_gates(lane) for lane in lanes if lane in self._key_lines and self._candidates[lane]),
        )

    async def _read_together(self, lanes: Sequence[WaitingLane]) -> None:
        now = self._env.clock.now()
        by_name = {lane.name: lane for lane in lanes if lane.due <= now}
        if not by_name:
            return
        room = min(max(map(self._room, by_name.values())), sum(_most_at_once(lane.job) for lane in by_name.values()))
        limit = min(room + 1, MAX_BATCH)  # The extra row shows whether any are left.
        rows = await self._store.peek(list(by_name), now, limit)
        for row in rows:
            self._add(by_name[row.lane], row, None)
        if len(rows) < limit:
            self._all_seen.update(by_name.values())

    async def _read_crowded(self, lane: WaitingLane) -> None:
        rows, is_all = await self._key_lines[lane].read_arrivals(self._room(lane) + 1)
        for row in rows:
            self._add(lane, row, None)
        if is_all:
            self._all_seen.add(lane)

    async def _read_lines(self, lane: WaitingLane) -> None:
        for line in await self._key_lines[lane].read_lines(max(self._room(lane), 1)):
            for row in line.rows or ():
                self._add(lane, row, line)

    async def _read_gates(self, lane: WaitingLane) -> None:
        """Read the gates that the candidates might have to wait behind, if the lane is known to have any."""
        lines = self._key_lines[lane]
        if lines.in_use:
            candidates = self._candidates[lane]
            keys = ((each.row.priority, key) for each in candidates for key in (*each.limit_keys, each.tenant) if key)
            await lines.read_gates(keys)

    async def _read_ledgers(self, limits: Iterable[Limit | None]) -> None:
        wanted = list({limit for limit in limits if limit and limit not in self._ledgers})
        self._ledgers.update(zip(wanted, await await_all(*map(self._reader.read, wanted)), strict=True))

    def _add(self, lane: WaitingLane, row: Row, source: Line | None) -> None:
        candidates = self._candidates[lane]
        job = lane.job
        run = self._keeper.load(row)
        parameter = job.policy.fairness_key
        tenant = FAIRNESS + job.key_value(run.args, parameter) if parameter else None
        limits = Limit.of_job(job), Limit.of_key(job, run.args)
        candidates.append(_Candidate(row, run, lane, source, group_of(run, job), *limits, tenant))

    def _in_order(self, lane: WaitingLane) -> list[_Candidate]:
        """A lane's candidates by priority. Within a priority, the values of a `fairness_key` take turns."""
        # A run that another node has moved between two of this round's reads has been seen twice.
        candidates = sorted(
            {each.row.id: each for each in self._candidates[lane]}.values(), key=lambda each: in_turn(each.row)
        )
        if not lane.job.policy.fairness_key:
            return candidates
        counts: Counter[tuple[int, str | None]] = Counter()
        turns: dict[tuple[int, str | None], int] = {}
        ranks = {}
        for each in candidates:
            value = each.row.priority, each.tenant
            turn = turns.setdefault(value, each.source.turn if each.source else each.row.due * TURNS_PER_MILLISECOND)
            ranks[each] = -each.row.priority, counts[value], turn
            counts[value] += 1
        return sorted(candidates, key=ranks.__getitem__)

    def _decide(self, candidate: _Candidate, request: ClaimRequest) -> None:
        """Start a run, move it behind a gate, or leave it where it is."""
        lane = candidate.lane
        source = candidate.source
        now = self._env.clock.now()
        ledgers = [self._ledgers[limit] for limit in (candidate.job_limit, candidate.key_limit) if limit]
        if source in self._paused:
            return
        if any(ledger.has(candidate.row.id) for ledger in ledgers):
            self._blocked.setdefault(lane, now + CONTESTED)
            return
        lines = self._key_lines.get(lane)
        turn = lines.line(candidate.row.priority, candidate.tenant) if lines and candidate.tenant else None
        if turn and source is None and _has_unseen_runs(turn):
            self._move(candidate, turn)
        elif lines and (line := self._line_to_wait_in(candidate, lines)):
            self._move(candidate, line)
        elif not self._is_blocked(lane) and self._room(lane):
            request.reserve(lane.parts, lane.job, 1)
            for ledger in ledgers:
                ledger.enter(candidate.run, candidate.group if ledger.limit.concurrency else "", now)
            for line in filter(None, (source, turn)):
                line.served = True
            self._starting[candidate] = now
            self._is_blocked(lane)  # If this run has filled the limit, the next round need not find that out.
        elif turn and source is None:
            self._move(candidate, turn)

    def _line_to_wait_in(self, candidate: _Candidate, lines: KeyLines) -> Line | None:
        """The line of the first of a run's keys that is taken, or for which earlier runs are waiting."""
        priority = candidate.row.priority
        source = candidate.source
        job_ledger = self._ledgers[candidate.job_limit] if candidate.job_limit else None
        if job_ledger and candidate.lane.job.policy.concurrency_key and job_ledger.is_full(candidate.group):
            line = lines.line(priority, place_key(candidate.group))
            line.blocked_until = NEVER
            return line
        if candidate.key_limit and (until := self._ledgers[candidate.key_limit].next_start()):
            line = lines.line(priority, candidate.key_limit.name)
            line.blocked_until = until
            if source and source is not line and not source.key.startswith(FAIRNESS):
                # Two keys often go together, and then the whole line would move back and forth between their gates.
                source.blocked_until = min(until, self._env.clock.now() + RECHECK)
                self._paused.add(source)
            return line
        if source is None or source.key.startswith(FAIRNESS):
            return next(filter(_has_unseen_runs, (lines.line(priority, key) for key in candidate.limit_keys)), None)
        return None

    def _is_blocked(self, lane: WaitingLane) -> bool:
        """Whether a limit of the lane's whole job is known to be full. If so, this notes when to check again."""
        limit = Limit.of_job(lane.job)
        if not (ledger := self._ledgers.get(limit) if limit else None):
            return False
        if not (until := ledger.next_start()) and not lane.job.policy.concurrency_key and ledger.is_full(""):
            until = (self._env.clock.now() // RECHECK + 1) * RECHECK  # Full limits are checked together, in one read.
        if until:
            self._blocked[lane] = until
        return bool(until)

    def _move(self, candidate: _Candidate, line: Line) -> None:
        if line is not candidate.source:
            candidate.run.wait_in(line.lane)
            line.joining.append((candidate.row.token, candidate.run.row(self._moved)))
            line.first_due = min(line.first_due, candidate.row.due)
            self._moving[candidate] = line

    async def _write(self, request: ClaimRequest, lease: int) -> tuple[list[Row], set[str]]:
        """Returns the rows that were claimed, and the ids of all the runs that are no longer where they were."""
        ledgers = [ledger for ledger in self._ledgers.values() if ledger.changed]
        gates = [(lines, line, change) for lines in self._key_lines.values() for line, change in lines.changes()]
        changes = [ledger.change(self._env.unique_id()) for ledger in ledgers] + [change for *_, change in gates]
        applied = [verdict == "applied" for verdict in await self._store.swap(changes)]
        stale = set()
        for ledger, change, written in zip(ledgers, changes, applied, strict=False):
            if written:
                self._reader.written(change)
            else:
                stale.add(ledger.limit)
        moves: list[tuple[str, Row]] = []
        for (lines, line, change), written in zip(gates, applied[len(ledgers) :], strict=True):
            lines.written(line, change, written)
            moves += line.joining if written else ()
        now = self._env.clock.now()
        starting = [each for each in self._starting if stale.isdisjoint((each.job_limit, each.key_limit))]
        claims = [(each.row.token, _claimed(each, request, self._starting[each], now + lease)) for each in starting]
        done = await self._store.update(claims + moves)
        claimed = []
        for candidate, (_, row), written in zip(starting, claims, done, strict=False):
            if written:
                claimed.append(row)
                if candidate.job_limit or candidate.key_limit:
                    self._reader.admitted(candidate.run)
        self._keeper.start(claimed)
        for candidate in set(self._starting).difference(starting):
            self._blocked.pop(candidate.lane, None)  # This round's view of the limit was out of date.
        return claimed, {row.id for (_, row), written in zip(claims + moves, done, strict=True) if written}


def _most_at_once(job: Job) -> int:
    """How many of a job's runs its own `concurrency` could let start in one round."""
    policy = job.policy
    return policy.concurrency if policy.concurrency and not policy.concurrency_key else MAX_BATCH


def _has_unseen_runs(line: Line) -> bool:
    return line.gate.record is not None and not line.complete


def _claimed(candidate: _Candidate, request: ClaimRequest, since: int, until: int) -> Row:
    return candidate.row._replace(
        lane=candidate.lane.name, state="running", due=until, since=since, token=request.token.text
    )
