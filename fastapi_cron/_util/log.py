"""The one logger that the package writes to."""

import logging

logger = logging.getLogger("fastapi_cron")
