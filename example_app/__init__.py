"""A small shop that shows fastapi_cron at work. Serve it with `uvicorn example_app:app`."""

from example_app.main import app

__all__ = ["app"]
