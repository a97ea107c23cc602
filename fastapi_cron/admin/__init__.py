"""The REST API and the dashboard: clients of the registry's public API."""

from fastapi_cron.admin.router import build_router

__all__ = ["build_router"]
