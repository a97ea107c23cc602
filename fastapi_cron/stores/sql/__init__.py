"""The store for PostgreSQL, MySQL and MariaDB."""

from fastapi_cron.errors import needing_extra

with needing_extra("postgresql,mysql"):  # Either brings SQLAlchemy, but which one is wanted is not known here.
    from fastapi_cron.stores.sql.store import SQLStore

__all__ = ["SQLStore"]
