"""Choosing the store that a node connects to."""

import os

from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.marks import marks_of
from fastapi_cron._settings import Settings
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.dsn import unwrap_url
from fastapi_cron.stores.urls import DEFAULT_URL, store_from_url

PLATFORMS = {
    "K_SERVICE": "Cloud Run or Knative",
    "CLOUD_RUN_JOB": "Cloud Run",
    "CLOUD_RUN_WORKER_POOL": "Cloud Run",
    "GAE_INSTANCE": "App Engine",
    "ECS_CONTAINER_METADATA_URI": "Amazon ECS",
    "ECS_CONTAINER_METADATA_URI_V4": "Amazon ECS",
    "AWS_LAMBDA_FUNCTION_NAME": "AWS Lambda",
    "WEBSITE_INSTANCE_ID": "Azure App Service",
    "CONTAINER_APP_REPLICA_NAME": "Azure Container Apps",
    "DYNO": "Heroku",
    "FLY_MACHINE_ID": "Fly.io",
    "RENDER_INSTANCE_ID": "Render",
    "RAILWAY_REPLICA_ID": "Railway",
    "KOYEB_INSTANCE_ID": "Koyeb",
    "CF_INSTANCE_GUID": "Cloud Foundry",
    "NOMAD_ALLOC_ID": "Nomad",
    "KUBERNETES_SERVICE_HOST": "Kubernetes",
}
"""Platforms that run replicas and discard their disks, by a variable that each sets in its running instances."""


def choose_store(settings: Settings, catalog: Catalog, given: object) -> Store:
    """The node's store. `given` is the `store` option, or what its dependency returned."""
    if settings.store is None:
        if (variable := platform_variable()) and _has_stored_jobs(catalog):
            raise ConfigurationError(
                f"none is set, and this process runs on {PLATFORMS[variable]} ({variable} is set). There, the default "
                "SQLite file would make every replica run every fire, and each deploy would lose the queued runs. "
                "Set FASTAPI_CRON_STORE to a server's URL, such as postgresql://... or redis://...; or, for a single "
                "replica, to a file on a persistent volume, such as sqlite:////data/jobs.db."
            )
        return default_store()
    given = unwrap_url(given)
    if not isinstance(given, str | Store):
        raise ConfigurationError(f"its dependency gave a {type(given).__name__}. Return a Store or a URL.")
    return store_from_url(given) if isinstance(given, str) else given


def default_store() -> Store:
    """The store of a module that names none."""
    return store_from_url(DEFAULT_URL)


def platform_variable() -> str | None:
    """The first variable in `PLATFORMS` that is set, if any is."""
    return next((variable for variable in PLATFORMS if os.environ.get(variable)), None)


def _has_stored_jobs(catalog: Catalog) -> bool:
    """Whether the app has a task, or a schedule that fires through the store."""
    return any(not schedule.local for schedule in catalog.schedules.values()) or any(
        mark.kind is None for job in catalog.jobs.values() for mark in marks_of(job.code.function)
    )
