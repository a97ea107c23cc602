"""Log records from a child, for its parent's handlers."""

import logging
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from fastapi_cron._jobs.execution import Execution
from fastapi_cron._processes.pipe import Message
from fastapi_cron.context import current

_PLAIN = (str, int, float, bool, type(None))


def levels() -> dict[str, int]:
    """The level of each of this process's loggers."""
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    return {each.name: each.level for each in loggers if isinstance(each, logging.Logger)}


def replay(fields: Mapping[str, Any]) -> None:
    """Handle a child's record as if it had been made here."""
    logger = logging.getLogger(fields["name"])
    if logger.isEnabledFor(fields["levelno"]):
        logger.handle(logging.makeLogRecord(fields))


class Forwarder(logging.Handler):
    """Sends a child's records to its parent, each with `job` and `run_id`."""

    def __init__(self, send: Callable[[Message], None], running: Callable[[], Execution | None]) -> None:
        super().__init__()
        self._send = send
        self._running = running

    def install(self, parents: Mapping[str, int]) -> None:
        """Take over from the handlers that importing the app has set up, as the parent has those too."""
        for name, level in parents.items():
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [], True
            logger.setLevel(level)
        logging.root.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            if isinstance(record.msg, dict) and not record.args:
                fields["msg"] = _structured(record.msg)
            # A thread that the job has started has no context, but a child executes one job at a time.
            if execution := current.get(None) or self._running():
                fields = {"job": execution.context.job, "run_id": execution.context.run_id, **fields}
            self._send(
                ("log", {key: value if type(value) in _PLAIN else _data(value) for key, value in fields.items()})
            )
        except Exception:
            self.handleError(record)


def _structured(message: dict[str, Any]) -> dict[str, Any]:
    """A message that the parent's formatter expects as a dict, as structlog's does. Its exception becomes text."""
    message = dict(message)
    if given := message.pop("exc_info", None):
        error = given[1] if isinstance(given, tuple) else given if isinstance(given, BaseException) else sys.exception()
        message["exception"] = "".join(traceback.format_exception(error)).rstrip()
    return message


def _data(value: object) -> object:
    try:
        return to_jsonable_python(value, fallback=repr)
    except ValueError:
        return repr(value)
