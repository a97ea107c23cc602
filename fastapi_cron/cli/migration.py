"""Creating or upgrading a store's schema ahead of a deploy."""

from fastapi import params

from fastapi_cron.cli.exits import Exit, Refusal
from fastapi_cron.cli.output import Answer, cell
from fastapi_cron.cli.target import Target
from fastapi_cron.engine.link import Link
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores import Store
from fastapi_cron.stores.urls import store_from_url


async def migrate(target: Target, sql: bool) -> Answer:
    """Connect, which migrates; or with `sql`, only say how. The default store is never created."""
    blueprint, _ = target.module._prepare(target.app)
    if blueprint.faults:  # The faulty setting may be the store's.
        raise ConfigurationError(*blueprint.faults)
    given = blueprint.settings.store
    store = store_from_url(given) if isinstance(given, str) else given
    if sql:
        return _statements(store)
    if isinstance(store, Store):
        link = Link(store, blueprint.clock, lambda _: None)
        await link.open(blueprint.settings.namespace, create=True)
        await link.close()
    else:
        async with target.module.connect(target.app) as registry:
            store = registry._node.store
    return Answer({"store": str(store)}, f"The store {cell(store)} is up to date.")


def _statements(store: object) -> Answer:
    if isinstance(store, params.Depends):
        raise Refusal("The store comes from a dependency. Print SQLStore(url).schema_sql() yourself.", Exit.USAGE)
    if not hasattr(store, "schema_sql"):
        raise Refusal("Only a PostgreSQL or MySQL store has SQL to apply by hand. Leave out --sql.", Exit.USAGE)
    text = store.schema_sql().rstrip()
    return Answer({"sql": text}, text)
