"""Keeps the store's tables out of the app's own migrations."""


def exclude_store_tables(name: str | None, type_: str, parent_names: object) -> bool:
    """Pass this as `include_name` to Alembic's `context.configure`, so that autogenerate ignores the store."""
    return not (type_ == "table" and name and name.startswith("fastapi_cron_"))
