"""The base of the package's errors. It stands alone, so that `schedules` can use it as well as `errors`."""


class SchedulerError(Exception):
    """The base of every error raised by fastapi_cron."""
