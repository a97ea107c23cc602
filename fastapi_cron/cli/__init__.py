"""The `fastapi-cron` command."""

from fastapi_cron.cli.commands import main
from fastapi_cron.cli.copy import copy

main.add_command(copy)

__all__ = ["main"]
