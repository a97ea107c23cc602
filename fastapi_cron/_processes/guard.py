"""Keeping a second scheduler from starting in a child, which would have children of its own without end."""

from fastapi_cron.errors import ConfigurationError

in_child = False
refusal: ConfigurationError | None = None
"""The error that `refuse_in_child` raised. The child reports it, because a server only logs it and exits."""


def refuse_in_child() -> None:
    """Raise if this process is a background child."""
    global refusal
    if in_child:
        refusal = ConfigurationError(
            "A scheduler cannot start in a background process, which imports the app's modules. If one of them starts "
            'the server as it is imported, put that under `if __name__ == "__main__":`.'
        )
        raise refusal
