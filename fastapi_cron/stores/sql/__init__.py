"""The store for PostgreSQL, MySQL and MariaDB."""

from fastapi_cron.errors import needing_extra

with needing_extra("postgresql"):  # The mysql extra brings SQLAlchemy too.
    from fastapi_cron.stores.sql.store import SQLStore

__all__ = ["SQLStore"]
