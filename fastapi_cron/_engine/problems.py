"""The list of things that keep work from being done, and that the node cannot mend by itself."""

from collections.abc import Mapping

from fastapi_cron._util.clock import Clock
from fastapi_cron._util.log import logger


class Problems:
    """Holds a sentence for each current problem, and logs each problem once, when it appears.

    A problem is identified by a key, so that its sentence can change without being logged again.
    """

    def __init__(self, clock: Clock, *, quiet: bool) -> None:
        """A `quiet` list logs nothing. That suits a client, whose caller has asked for the list."""
        self._quiet = quiet
        self._clock = clock
        self._found: Mapping[str, str] = {}
        self._incidents: dict[str, tuple[str, int]] = {}

    def replace(self, found: Mapping[str, str]) -> None:
        """Record the problems that the latest check has found, by key, in place of those it found before."""
        for key, sentence in found.items():
            if key not in self._found and not self._quiet:
                logger.warning("%s", sentence)
        self._found = found

    def add_incident(self, key: str, sentence: str, lasts: int) -> None:
        """Record a problem that no check can find again. It is listed for `lasts` milliseconds."""
        now = self._clock.now()
        incidents = {name: each for name, each in self._incidents.items() if each[1] > now}
        if key not in incidents:
            logger.error("%s", sentence)
        # Replaced rather than changed, because the heartbeat's thread reads it.
        self._incidents = {**incidents, key: (sentence, now + lasts)}

    def current(self) -> list[str]:
        """The sentences. This may be called from any thread."""
        now = self._clock.now()
        return [*self._found.values(), *(sentence for sentence, until in self._incidents.values() if until > now)]
