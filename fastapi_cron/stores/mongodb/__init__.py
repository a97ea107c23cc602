"""A store in MongoDB: a standalone server or a replica set."""

from fastapi_cron.errors import needing_extra

with needing_extra("mongodb"):
    import pymongo  # noqa: F401  (First, so that the error names it rather than bson, which it ships.)

    from fastapi_cron.stores.mongodb.store import MongoStore

__all__ = ["MongoStore"]
