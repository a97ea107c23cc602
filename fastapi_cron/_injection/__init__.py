"""The only code that knows FastAPI's dependency model."""
