"""The REST API and the dashboard. They use only the registry's public API."""

from fastapi_cron.admin.router import build_router

__all__ = ["build_router"]
