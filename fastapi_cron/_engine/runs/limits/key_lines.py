"""The runs of one lane that wait behind gates, for a `concurrency_key`, a `rate_limit_key` or a `fairness_key`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.limits.gates import CHECKS, PREFIX, Gate
from fastapi_cron._engine.runs.waiting_lanes import WaitingLane
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import TURNS_PER_MILLISECOND, GateLane, read_gate_lane
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.tasks import await_all
from fastapi_cron._util.text import digest
from fastapi_cron.stores.base import HIDDEN, MAX_BATCH, MAX_BATCH_TEXT, Change, Row

FAIRNESS = "turn/"
"""The prefix of the keys whose gates wait for their turn."""
PLACE = "place/"
"""The prefix of the keys whose gates wait for a place under a `concurrency_key`."""
ANY_DUE = 2**50
WOKEN_AT_ONCE = 200
MOST_ARRIVALS = 500
PROBE_INTERVAL = 500


def gate_id(lane: str, priority: int, key: str) -> str:
    """The id of the gate behind which runs of this lane and priority wait for this key."""
    return digest(lane, str(priority), key)


@dataclass(eq=False)
class Line:
    """A gate, and what one round of admission has learnt and decided about it."""

    gate: Gate
    priority: int
    rows: list[Row] | None = None
    """Its first runs, if they have been read."""
    complete: bool = False
    """Whether those are all of its runs."""
    served: bool = False
    """Whether any of its runs is starting."""
    joining: list[tuple[str, Row]] = field(default_factory=list)
    """The writes that move runs behind it."""
    blocked_until: int | None = None
    """If its key is taken: until when, or `NEVER` for until a run ends."""
    first_due: int = NEVER
    """The earliest due instant among the runs that are joining."""

    @property
    def key(self) -> str:
        """What its runs wait for."""
        return self.gate.contents.key

    @property
    def lane(self) -> str:
        """The hidden lane that its runs are in."""
        return HIDDEN + self.gate.id

    @property
    def turn(self) -> int:
        """Lines with a lower turn are served first."""
        if self.gate.record is None:
            return self.first_due * TURNS_PER_MILLISECOND
        gates = read_gate_lane(self.gate.record.lane)
        return self.gate.record.due * (1 if gates and gates.turns else TURNS_PER_MILLISECOND)


class KeyLines:
    """Reads the lines and the new arrivals of one lane for a round of admission, and works out their gates' changes."""

    def __init__(self, env: Environment, store: StoreClient, lane: WaitingLane) -> None:
        self._env = env
        self._store = store
        self._lane = lane
        self._lines: dict[tuple[int, str], Line] = {}
        self._woken: dict[tuple[int, str], bool] = {}
        self._due_lanes: list[GateLane] = []
        self._arrivals_at_once = 0
        self._crowds: set[str] = set()
        """The groups that fill the front of the lane."""
        self._probed = 0
        self._last_turn = 0

    @property
    def congested(self) -> bool:
        """Whether runs are being moved behind gates, so that the lane should be read further than can start."""
        return self._arrivals_at_once > 0

    @property
    def in_use(self) -> bool:
        """Whether the lane has had gates lately."""
        return bool(self._lane.known_gates)

    async def read_lines(self, room: int) -> list[Line]:
        """Begin a round: read the gates that are due or woken, and then the first runs behind each."""
        lane = self._lane
        now = self._env.clock.now()
        self._woken = dict(islice(lane.woken.items(), WOKEN_AT_ONCE))
        for name in self._woken:
            del lane.woken[name]
        await await_all(self._read_due_gates(min(room, WOKEN_AT_ONCE), now), self.read_gates(self._woken))
        lines = [line for name, line in self._lines.items() if line.gate.record or self._woken[name]]
        if lines:
            share = min(room, MOST_ARRIVALS) // len(lines)
            if (places := lane.job.policy.concurrency) and all(line.key.startswith(PLACE) for line in lines):
                share = min(share, places)
            limit = share + 1
            rows: dict[str, list[Row]] = {line.lane: [] for line in lines}
            for row in await self._store.peek(list(rows), NEVER, limit, (), True):
                rows[row.lane].append(row)
            for line in lines:
                line.rows = rows[line.lane]
                line.complete = len(line.rows) < limit
        return lines

    async def read_arrivals(self, room: int) -> tuple[list[Row], bool]:
        """The first runs in the lane itself, and whether those are all that are due."""
        now = self._env.clock.now()
        if self._lane.due > now:
            return [], False
        limit = min(max(room, self._arrivals_at_once), MAX_BATCH)
        rows = await self._store.peek([self._lane.name], now, limit)
        if len(rows) < limit:
            self._crowds.clear()
            return rows, True
        # It takes a while to move a long backlog behind its gate, and other keys' runs should not wait for that.
        self._crowds.update(group for group, count in Counter(row.group for row in rows).items() if count >= limit / 4)
        if self._crowds and abs(now - self._probed) >= PROBE_INTERVAL:
            self._probed = now
            self._crowds = set(islice(self._crowds, 100))
            seen = {row.id for row in rows}
            others = await self._store.peek([self._lane.name], now, min(limit, 100), list(self._crowds))
            rows += [row for row in others if row.id not in seen]
        return rows, False

    async def read_gates(self, names: Iterable[tuple[int, str]]) -> None:
        """Read the gates that have these priorities and keys, unless this round has them."""
        ids = {name: gate_id(self._lane.name, *name) for name in names if name not in self._lines}
        records = await await_all(*(self._store.read_one(PREFIX + each) for each in ids.values()))
        for ((priority, key), each), record in zip(ids.items(), records, strict=True):
            self._lines.setdefault((priority, key), Line(Gate.read(each, key, record), priority))

    def line(self, priority: int, key: str) -> Line:
        """The line for a key. If its gate has not been read, it is assumed not to exist, and its write checks that."""
        if (priority, key) not in self._lines:
            self._lines[priority, key] = Line(Gate.read(gate_id(self._lane.name, priority, key), key, None), priority)
        return self._lines[priority, key]

    def changes(self) -> list[tuple[Line, Change]]:
        """The writes of the gates that this round has looked behind, or is adding runs to."""
        lines = [line for line in self._lines.values() if line.rows is not None or line.joining]
        return [(line, change) for line in sorted(lines, key=lambda line: line.turn) if (change := self._change(line))]

    def written(self, line: Line, change: Change, applied: bool) -> None:
        """Record the store's verdict on a gate."""
        if line.joining or not applied:
            # Looking again removes this node's note, and notices a key that was just freed.
            self._lane.woken[line.priority, line.key] = True
        if applied and (gates := read_gate_lane(change.record.lane)):
            self._lane.expect_gate(gates, change.record.due)

    def end_round(self, arrivals: Sequence[Row], moved: int, backlog: bool) -> None:
        """Decide how many arrivals the next round reads: more if this one has moved many, and they are not large."""
        size = sum(len(row.args) for row in arrivals) // max(len(arrivals), 1) + 1
        least = 1 if backlog and self._lane.job.policy.fairness_key else 0
        self._arrivals_at_once = max(min(4 * moved, MOST_ARRIVALS, MAX_BATCH_TEXT // size), least)
        self._forget_round()

    def abandon_round(self) -> None:
        """Have the gates of a round that failed looked at again."""
        self._lane.woken.update(self._woken)
        self._lane.woken.update({name: True for name, line in self._lines.items() if line.joining})
        for gates in self._due_lanes:
            self._lane.expect_gate(gates, 0)
        self._forget_round()

    def _forget_round(self) -> None:
        self._lines = {}
        self._woken = {}
        self._due_lanes = []

    async def _read_due_gates(self, room: int, now: int) -> None:
        lane = self._lane
        due = {gates.name: gates for gates, instant in lane.gates.items() if instant <= now}
        if not due:
            return
        self._due_lanes = list(due.values())
        for gates in self._due_lanes:
            del lane.gates[gates]  # First, so that a hint which arrives meanwhile is not lost.
        records = await self._store.due(list(due), ANY_DUE, room + 1)
        counts: Counter[str] = Counter()
        for record in records:
            gates = due[record.lane]
            counts[record.lane] += 1
            if counts[record.lane] > room or (record.due > now and not gates.turns):
                lane.expect_gate(gates, record.due)
            else:
                gate = Gate.read(record.name.removeprefix(PREFIX), record.name, record)
                self._lines[gates.priority, gate.contents.key] = Line(gate, gates.priority)

    def _change(self, line: Line) -> Change | None:
        now = self._env.clock.now()
        gate = line.gate
        gate.update_notes(self._env.node_id, now, parking=bool(line.joining))
        if line.served:
            gate.contents.checks = 0
        turns = False
        if not line.rows and not line.joining:
            # Only a line that was found empty is deleted. Runs that are leaving it may yet fail to.
            if not gate.contents.notes:
                return gate.deletion()
            due = now + CHECKS[0]
        elif line.key.startswith(FAIRNESS):
            turns = True
            due = self._next_turn(now) if line.served else line.turn
        elif line.blocked_until is None:
            due = min(gate.record.due, now) if gate.record and not line.served else now
        elif line.blocked_until < NEVER:
            due = line.blocked_until
        elif self._env.beside_format_1:  # Such a node wakes no gate when it frees a key.
            due = now + CHECKS[0]
        elif gate.record and gate.record.due > now and not line.served:
            due = gate.record.due
        else:
            due = gate.next_check(now)
        return gate.rewrite(self._env.unique_id(), GateLane(self._lane.name, line.priority, turns).name, due)

    def _next_turn(self, now: int) -> int:
        self._last_turn = max(self._last_turn + 1, (now + 1) * TURNS_PER_MILLISECOND)
        return self._last_turn
