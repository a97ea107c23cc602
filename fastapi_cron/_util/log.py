"""The one logger that the package writes to."""

import logging

logger = logging.getLogger("fastapi_cron")

ABOUT_A_RUN = "%s: run %s %s"
"""The format of a message about a run: the job's name, the run's id, and what happened."""
