"""Whether the store can be reached, and whether it has been reachable for long enough to judge other nodes."""

from fastapi_cron._engine.environment import Environment
from fastapi_cron._util.clock import HOUR
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.errors import StoreError

SUSPICIOUS_STEP = HOUR
PRUNING_PAUSE = 6 * HOUR
"""After the clock has jumped ahead by more than `SUSPICIOUS_STEP`, the operator gets so long to correct it."""


class Availability:
    """Tracks outages, and reports each one when it begins and ends. Its methods may be called from any thread."""

    def __init__(self, env: Environment, store: str) -> None:
        self._env = env
        self._store = store
        self._error: StoreError | None = None
        self._last_beat: int | None = None
        self._quiet_until = 0
        self._prune_from = 0

    @property
    def error(self) -> StoreError | None:
        """The latest failure, unless a write has succeeded since."""
        return self._error

    def record_failure(self, error: StoreError) -> None:
        """Record that a call failed. Before the node starts and after it stops, the caller reports that itself."""
        earlier, self._error = self._error, error
        if not earlier and self._last_beat is not None:
            logger.error("%s. Fires and outcomes wait until it is back.", printable(str(error)).removesuffix("."))
            self._env.emit_error(error, str(error))

    def record_write(self) -> None:
        """Record that a write succeeded. A read proves less, because a locked or full store can still be read."""
        earlier, self._error = self._error, None
        if earlier and self._last_beat is not None:
            logger.warning("The store %s is back.", self._store)
            self._quiet_until = self._env.clock.now() + self._env.settings.lease

    def record_beat(self, now: int) -> None:
        """Record a heartbeat. Whatever caused a gap before it, such as a suspend, may have held up other nodes too."""
        if self._follows_gap(now):
            self._quiet_until = now + self._env.settings.lease
            jumped_ahead = now - (self._last_beat or now) > SUSPICIOUS_STEP
            # After a step back, the end of the pause must not stay in the distant future.
            self._prune_from = now + PRUNING_PAUSE if jumped_ahead else min(self._prune_from, now + PRUNING_PAUSE)
        self._last_beat = now

    def stop_reporting(self) -> None:
        """Record that the node has stopped."""
        self._last_beat = None

    def is_steady(self, now: int) -> bool:
        """Whether the store and its clock have behaved for a full lease, so that every live node has renewed."""
        return self._error is None and not self._follows_gap(now) and now >= self._quiet_until

    def may_prune(self, now: int) -> bool:
        """Whether the clock can be trusted to say that runs have expired. A deletion cannot be undone."""
        return self.is_steady(now) and now >= self._prune_from

    def _follows_gap(self, now: int) -> bool:
        if self._last_beat is None or not self._env.tuning.regular_heartbeat:
            return False
        return abs(now - self._last_beat) > self._env.settings.lease // 2
