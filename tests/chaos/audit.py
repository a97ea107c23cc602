"""Checking the guarantees, by comparing the ledger with what the store holds at the end."""

from collections import Counter, defaultdict
from itertools import pairwise, takewhile

from tests.chaos.jobs import AT_ONCE, PERIOD, STARTS_A_SECOND
from tests.fleet.ledger import most_at_once

CLOCK_ERROR = 1.5
"""Seconds by which a node on a loaded machine may misjudge the store's clock. The skews are well beyond it."""
SCHEDULES = ("every", "exclusive", "report", "added")


class Audit:
    """Each check returns the breaches that it finds."""

    def __init__(self, ledger, runs, results):
        self.ledger, self.runs, self.results = ledger, {run.id: run for run in runs}, results
        self.ids = {each.node: each.id for each in ledger.find("up")}
        self.starts, self.ends = defaultdict(list), {each.execution: each for each in ledger.find("end")}
        for start in ledger.find("start"):
            self.starts[start.run].append(start)
        self.accepted = {run for each in ledger.find("accepted") for run in each.runs}
        self.in_doubt = {run for each in ledger.find("in doubt") for run in each.runs}

    def breaches(self):
        checks = self.double_fires, self.mistimed_fires, self.lost_runs, self.stale_writes, self.passed_limits
        return {check.__name__: found[:5] for check in checks if (found := list(check()))}

    def totals(self):
        attempts = [attempt for run in self.runs.values() for attempt in run.attempts]
        late = [end for end in self.ends.values() if self._claim(end).outcome == "lost"]
        return {
            "accepted runs": len(self.accepted),
            "enqueues in doubt": len(self.in_doubt),
            "fires": sum(run.job in SCHEDULES for run in self.runs.values()),
            "executions": sum(map(len, self.starts.values())),
            "lost claims": sum(attempt.outcome == "lost" for attempt in attempts),
            "of which ran to their end": len(late),
        }

    def double_fires(self):
        runs = defaultdict(set)
        for run in self.runs.values():
            runs[run.job, run.scheduled_at.timestamp()].add(run.id)
        for start in self.ledger.find("start"):
            runs[start.job, start.fire].add(start.run)
        return [(fire, ids) for fire, ids in runs.items() if fire[0] in SCHEDULES and len(ids) > 1]

    def mistimed_fires(self):
        """None is early, whatever its node's clock says, and `missed="all"` leaves none out."""
        yield from (start for start in self.ledger.find("start") if start.at < start.fire - CLOCK_ERROR)
        fires = sorted(run.scheduled_at for run in self.runs.values() if run.job == "every")
        yield from (pair for pair in pairwise(fires) if (pair[1] - pair[0]).total_seconds() != PERIOD)

    def lost_runs(self):
        for run_id in (self.accepted | self.starts.keys()) - self.runs.keys():
            yield run_id, "is not stored"
        for run in self.runs.values():
            outcomes = [attempt.outcome for attempt in run.attempts]
            if run.state != self._fair_state(run, outcomes):
                yield run, outcomes, run.error

    def stale_writes(self):
        """A late write would put back an older history, progress message or result, or finish a run again."""
        finished = Counter(each.run for each in self.ledger.find("execution:finished"))
        yield from ((run, "finished twice") for run, times in finished.items() if times > 1)
        for run in self.runs.values():
            executed = Counter((start.attempt, self.ids[start.node]) for start in self.starts[run.id])
            if executed - Counter((attempt.number, attempt.node) for attempt in run.attempts):
                yield run, "was executed without a claim", self.starts[run.id], run.attempts
            if run.state == "succeeded":
                end, last = self.ends.get(self.results[run.id]), run.attempts[-1]
                if not end or (end.run, end.execution, self._claim(end)) != (run.id, run.message, last):
                    yield run, "has the result of another attempt", end, run.attempts

    def passed_limits(self):
        spans, ends = defaultdict(list), self.ends | {each.execution: each for each in self.ledger.find("interrupted")}
        for start in self.ledger.find("start"):
            if start.job in AT_ONCE and (claim := self._claim(start)):
                # Limits count claims: a lost one counts until its rescue, whether its node died or went on.
                lost = claim.outcome == "lost" or start.execution not in ends
                end = claim.finished_at.timestamp() - CLOCK_ERROR if lost else ends[start.execution].at
                spans[start.job, start.key if start.job == "per_key" else ""].append((start.at, end))
        yield from ((limit, most) for limit, some in spans.items() if (most := most_at_once(some)) > AT_ONCE[limit[0]])
        paced = sorted(each.started_at for run in self.runs.values() if run.job == "paced" for each in run.attempts)
        pairs = zip(paced, paced[STARTS_A_SECOND:], strict=False)
        yield from (("paced", first, last) for first, last in pairs if (last - first).total_seconds() < 1)

    def _fair_state(self, run, outcomes):
        """A run fails at its fifth loss in a row, or from its third if its node was executing nothing else.

        The ledger cannot tell what the rescuer saw the node executing, so any of those losses may be the last.
        """
        if run.job == "fragile":
            return "failed" if outcomes in (["lost"], ["released"]) else "succeeded"
        # A shutdown neither counts as a loss nor clears the count.
        latest_first = (outcome for outcome in reversed(outcomes) if outcome != "released")
        losses = len(list(takewhile("lost".__eq__, latest_first)))
        return "failed" if 3 <= losses <= 5 else "succeeded"

    def _claim(self, entry):
        """The stored attempt that a ledger entry belongs to."""
        attempts = self.runs[entry.run].attempts if entry.run in self.runs else []
        return next((a for a in attempts[::-1] if (a.number, a.node) == (entry.attempt, self.ids[entry.node])), None)
