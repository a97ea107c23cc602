"""`order_key`: letting the runs that share a value go one at a time, in the order in which they were enqueued.

Such a run is stored in its job's intake lane, from which it cannot be claimed. This service moves it behind its key's
gate, and when its turn has come, names it as the key's holder and releases it into its own lane. It holds the key until
it has finished, through any retries.
"""

from collections.abc import Collection, Mapping

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.limits.gates import CHECKS, PREFIX, Doorbell, Gate
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import ORDER_GATES, ORDER_INTAKE, ORDER_LINE, Heads
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import FINISHED, Change, Row

AT_ONCE = 250

Write = tuple[str, Row]


class OrderKeys(Service):
    """Passes each order key from one run to the next."""

    activity = "Handing on order keys"

    def __init__(self, env: Environment, store: StoreClient, doorbell: Doorbell) -> None:
        super().__init__(env)
        self._store = store
        self._doorbell = doorbell
        self._intakes: set[str] = set()
        self._to_check: set[str] = set()
        self._gates_due = NEVER

    def hint(self, heads: Heads) -> None:
        """Take note of the intake lanes and the due gates among these heads."""
        if not self._env.settings.work:
            return
        for lane, due in heads.items():
            if lane.startswith(ORDER_INTAKE):
                self._intakes.add(lane)
                self.wake()
            elif lane == ORDER_GATES:
                self._expect_gate(due)

    def ended(self, run: RunData, ending: Ending) -> None:
        """Hand on the order key of a run that has finished."""
        if not run.order or run.state not in FINISHED or ending.lost:
            return
        if self._active and self._env.settings.work:
            self._to_check.add(run.order)
            self.wake()
        else:
            self._doorbell.ring([run.order])

    def hand_over(self) -> None:
        """Leave the keys that have not been checked to other nodes, because this one has stopped."""
        self._doorbell.ring(self._to_check)

    async def step(self) -> None:
        while self._active and (self._intakes or self._to_check or self._gates_due <= self._clock.now()):
            intakes, self._intakes = self._intakes, set()
            keys = {self._to_check.pop() for _ in range(min(len(self._to_check), AT_ONCE))}
            try:
                await self._round(intakes, keys)
            except BaseException:
                self._intakes |= intakes
                self._to_check |= keys
                raise
        self.wake(self._gates_due)

    async def _round(self, intakes: set[str], keys: set[str]) -> None:
        keys |= await self._due_keys()
        arrivals = await self._arrivals(intakes)
        keys |= arrivals.keys()
        records = await self._store.records_by_name([PREFIX + key for key in keys])
        gates = [Gate.read(key, key, records.get(PREFIX + key)) for key in keys]
        holders = await self._store.rows_by_id([each.contents.holder[0] for each in gates if each.contents.holder])
        free = [gate for gate in gates if not self._holder_of(gate, holders)]
        lines = [ORDER_LINE + gate.id for gate in free]
        firsts = (
            {row.lane: self._load(row) for row in await self._store.peek(lines, NEVER, 1, (), True)} if lines else {}
        )
        plans = [
            self._plan(
                gate, self._holder_of(gate, holders), firsts.get(ORDER_LINE + gate.id), arrivals.get(gate.id, [])
            )
            for gate in gates
        ]
        changes = [(gate, change, writes) for gate, (change, writes) in zip(gates, plans, strict=True) if change]
        verdicts = await self._store.swap([change for _, change, _ in changes])
        writes: list[Write] = []
        for (gate, change, its_writes), verdict in zip(changes, verdicts, strict=True):
            if verdict == "applied":
                writes += its_writes
                if change.record.version:
                    self._expect_gate(change.record.due)
            else:
                self._to_check.add(gate.id)
                self._intakes |= intakes
        done = await self._store.update(writes)
        for (_, row), written in zip(writes, done, strict=True):
            if not written:  # The run has changed, so it may not be the holder that its gate names.
                self._to_check.add(self._load(row).order)
                self._intakes |= intakes

    async def _due_keys(self) -> set[str]:
        now = self._clock.now()
        if self._gates_due > now:
            return set()
        self._gates_due = NEVER
        records = await self._store.due([ORDER_GATES], NEVER, AT_ONCE)
        later = [record.due for record in records if record.due > now]
        self._expect_gate(later[0] if later else now if len(records) == AT_ONCE else NEVER)
        return {record.name.removeprefix(PREFIX) for record in records if record.due <= now}

    async def _arrivals(self, intakes: Collection[str]) -> dict[str, list[RunData]]:
        """The first runs of the intake lanes, by key. They are read before the gates, so none is missed in between."""
        arrivals: dict[str, list[RunData]] = {}
        rows = await self._store.peek(list(intakes), NEVER, AT_ONCE) if intakes else []
        if len(rows) == AT_ONCE:
            self._intakes.update(intakes)
        for run in map(self._load, rows):
            arrivals.setdefault(run.order, []).append(run)
        return arrivals

    def _holder_of(self, gate: Gate, rows: Mapping[str, Row]) -> RunData | None:
        """The run that a gate names, unless it has finished or has gone to the back of the line since."""
        if gate.contents.holder is None:
            return None
        run_id, token = gate.contents.holder
        if (row := rows.get(run_id)) is None or row.state in FINISHED:
            return None
        run = self._load(row)
        return run if run.turn is None or row.token == token else None

    def _plan(
        self, gate: Gate, holder: RunData | None, first: RunData | None, arrivals: list[RunData]
    ) -> tuple[Change | None, list[Write]]:
        """What to write for one key: its gate first, and then its runs."""
        now = self._clock.now()
        contents = gate.contents
        if holder is None and (waiting := [first, *arrivals] if first else arrivals):
            holder = min(waiting, key=lambda run: (run.turn, run.id))
            contents.holder = holder.id, holder.token.text
            contents.checks = 0
        parked = [run for run in arrivals if holder and run.id != holder.id]
        gate.update_notes(self._env.node_id, now, parking=bool(parked))
        if holder is None and not contents.notes:
            return gate.deletion(), []
        writes = []
        token = read_token(self._env.unique_id())
        for run in parked:
            run.wait_in(ORDER_LINE + gate.id, run.turn)
            writes.append((run.token.text, run.row(token)))
        if holder and holder.turn is not None:
            holder.wait_in("")
            writes.append((holder.token.text, holder.row(token)))
        if parked:
            self._to_check.add(gate.id)  # To remove the note, and in case the holder has just ended.
        if holder is None:
            due = now + CHECKS[0]
        elif gate.record and contents.checks and gate.record.due > now:
            due = gate.record.due
        else:
            due = gate.next_check(now, first=1)
        return gate.rewrite(self._env.unique_id(), ORDER_GATES, due), writes

    def _expect_gate(self, due: int) -> None:
        self._gates_due = min(self._gates_due, due)
        self.wake(due)

    def _load(self, row: Row) -> RunData:
        return RunData.load(row, {})
