"""Checking the guarantees, by comparing the ledger with what the store holds at the end."""

from collections import Counter, defaultdict
from itertools import pairwise, permutations, takewhile

from tests.chaos.jobs import AT_ONCE, NUMBERS, PERIOD, STARTS_A_SECOND, STARTS_A_SECOND_BY_KEY
from tests.fleet.ledger import most_at_once

CLOCK_ERROR = 1.5
"""Seconds by which a node on a loaded machine may misjudge the store's clock. The skews are well beyond it."""
RATES = {"paced": STARTS_A_SECOND, "paced_by_key": STARTS_A_SECOND_BY_KEY}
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
        checks = (
            self.double_fires,
            self.mistimed_fires,
            self.lost_runs,
            self.stale_writes,
            self.passed_limits,
            self.exceeded_rates,
            self.runs_out_of_order,
            self.lost_calls,
            self.wrong_replays,
        )
        return {check.__name__: found[:5] for check in checks if (found := list(check()))}

    def totals(self):
        attempts = [attempt for run in self.runs.values() for attempt in run.attempts]
        late = [end for end in self.ends.values() if self._claim(end).outcome == "lost"]
        return {
            "accepted runs": len(self.accepted),
            "enqueues in doubt": len(self.in_doubt),
            "fires": sum(run.job in SCHEDULES for run in self.runs.values()),
            "ordered runs": sum(run.job == "ordered" for run in self.runs.values()),
            "runs paced by key": sum(run.job == "paced_by_key" for run in self.runs.values()),
            "debounced calls": len(self.ledger.find("called")),
            "debounced runs": sum(run.job == "debounced" for run in self.runs.values()),
            "workflows": sum(run.job == "workflow" for run in self.runs.values()),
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
            if run.state == "succeeded" and run.job != "workflow":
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

    def exceeded_rates(self):
        starts = defaultdict(list)
        for run in self.runs.values():
            if run.job in RATES:
                key = run.kwargs["key"] if run.job == "paced_by_key" else ""
                starts[run.job, key] += [attempt.started_at for attempt in run.attempts]
        for (job, key), instants in starts.items():
            instants.sort()
            pairs = zip(instants, instants[RATES[job] :], strict=False)
            yield from ((job, key, first, last) for first, last in pairs if (last - first).total_seconds() < 1)

    def runs_out_of_order(self):
        """Runs with one order key take turns, retries included, in the order of the enqueues that did not overlap.

        An execution whose claim was lost may go on at any time, so it does not count.
        """
        enqueues = {run: each for each in self.ledger.find("accepted") for run in each.runs}
        turns = defaultdict(dict)
        for run_id, starts in self.starts.items():
            held = [each for each in starts if each.job == "ordered" and self._kept_its_claim(each)]
            if held:
                turns[held[0].key][run_id] = held[0].at, self.ends.get(held[-1].execution, held[-1]).at
        for key, spans in turns.items():
            for (one, (one_began, one_ended)), (other, (other_began, _)) in permutations(spans.items(), 2):
                if one_began <= other_began < one_ended:
                    yield key, other, "began during the turn of", one
                elif other_began < one_began and _enqueued_before(one, other, enqueues):
                    yield key, other, "overtook", one

    def lost_calls(self):
        """A debounced key's last execution has the arguments of a call that no accepted call came wholly after."""
        accepted = {each.call: each for each in self.ledger.find("called")}
        latest_began = {each.key: each.began for each in sorted(accepted.values(), key=lambda each: each.began)}
        for key, began in latest_began.items():
            runs = [run for run in self.runs.values() if run.job == "debounced" and run.kwargs["key"] == key]
            executed = [run for run in runs if self.starts[run.id]]
            last = max(executed, key=lambda run: self.starts[run.id][0].at, default=None)
            call = last and last.kwargs["call"]
            # A call that got no answer may have been stored at any time.
            if call is None or (call in accepted and accepted[call].at < began):
                yield key, "ended with an outdated call", call
            elif last.state == "succeeded" and {each.call for each in self.starts[last.id]} != {call}:
                yield key, "was not executed with its stored call", call

    def wrong_replays(self):
        """Each call makes one run, every replay is given that run's stored result, and each signal is taken once."""
        given = defaultdict(list)
        for each in self.ledger.find("given"):
            given[each.run].append(each.results)
        signallers = Counter(run.kwargs["run_id"] for run in self.runs.values() if run.job == "signaller")
        for run in self.runs.values():
            if run.job == "workflow" and run.state == "succeeded":
                stored = [self.results[step.id] for step in self._steps_of(run)]
                if len(stored) != 3 or signallers[run.id] != 1:
                    yield run, "has the wrong number of runs", stored, signallers[run.id]
                if any(results != stored[: len(results)] for results in given[run.id]):
                    yield run, "was given a result that is not the stored one", given[run.id], stored
                if self.results[run.id] != NUMBERS:
                    yield run, "took the wrong signals", self.results[run.id]

    def _steps_of(self, run):
        return sorted((each for each in self.runs.values() if each.parent_id == run.id), key=lambda each: each.id)

    def _kept_its_claim(self, start):
        return (claim := self._claim(start)) and claim.outcome in ("succeeded", "failed") and self._is_last(start)

    def _is_last(self, start):
        """A run that was handed back at a shutdown repeats its attempt's number."""
        same = [each for each in self.starts[start.run] if (each.attempt, each.node) == (start.attempt, start.node)]
        return start is same[-1]

    def _fair_state(self, run, outcomes):
        """A run fails at its fifth loss in a row, or from its third if its node was executing nothing else.

        The ledger cannot tell what the rescuer saw the node executing, so any of those losses may be the last.
        """
        if run.job == "fragile":
            return "failed" if outcomes in (["lost"], ["released"]) else "succeeded"
        if run.job == "workflow":
            helpers = [each for each in self.runs.values() if run.id in (each.parent_id, each.kwargs.get("run_id"))]
            if run.state == "failed" and any(each.state == "failed" for each in helpers):
                return "failed"
        # A shutdown neither counts as a loss nor clears the count.
        latest_first = (outcome for outcome in reversed(outcomes) if outcome != "released")
        losses = len(list(takewhile("lost".__eq__, latest_first)))
        return "failed" if 3 <= losses <= 5 else "succeeded"

    def _claim(self, entry):
        """The stored attempt that a ledger entry belongs to."""
        attempts = self.runs[entry.run].attempts if entry.run in self.runs else []
        return next((a for a in attempts[::-1] if (a.number, a.node) == (entry.attempt, self.ids[entry.node])), None)


def _enqueued_before(one, other, enqueues):
    """Whether one run's enqueue returned before the other's began, or it came earlier in the same batch."""
    if one not in enqueues or other not in enqueues:
        return False
    if (batch := enqueues[one]) is enqueues[other]:
        return batch.runs.index(one) < batch.runs.index(other)
    return enqueues[one].at < enqueues[other].began
