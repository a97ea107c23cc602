"""The app, and the few lines that give it a scheduler."""

import logging
import os

from fastapi import Depends, FastAPI

from example_app import fulfilment, routes
from example_app.auth import require_operator
from example_app.carts import Carts
from example_app.database import lifespan
from example_app.mail import Mail
from example_app.prices import PriceCache
from example_app.reports import Reports
from fastapi_cron import ScheduleModule

logging.basicConfig(level=logging.INFO, format="%(levelname)s:     [%(process)d] %(message)s")

# Naming the SQLite file lets the example start on Kubernetes and similar platforms, which refuse the default store.
# An app with several replicas needs the URL of a database server here.
store = os.environ.get("FASTAPI_CRON_STORE", "sqlite:///.fastapi_cron/jobs.db")
scheduler = ScheduleModule(services=[Carts, Mail, PriceCache, Reports, fulfilment], lifespan=lifespan, store=store)

app = FastAPI(title="Shop", lifespan=scheduler)
app.include_router(routes.router)
app.include_router(scheduler.router(dependencies=[Depends(require_operator)]), prefix="/cron")
