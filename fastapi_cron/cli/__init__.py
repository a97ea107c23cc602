"""The `fastapi-cron` command."""

from fastapi_cron.cli.commands import main

__all__ = ["main"]
