"""A store in Redis: a single server, Sentinel or Cluster."""

from fastapi_cron.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
