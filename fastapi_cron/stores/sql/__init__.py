"""The store for PostgreSQL, MySQL and MariaDB."""

from fastapi_cron.errors import needing_extra

with needing_extra("postgresql,mysql"):  # Both extras install SQLAlchemy, and the URL is not known yet.
    from fastapi_cron.stores.sql.store import SQLStore

__all__ = ["SQLStore"]
