"""Labels: the hashes under which a store indexes a run, so that it can be found by a tag, a target or a parent."""

from collections.abc import Mapping
from functools import lru_cache

from fastapi_cron._util.text import digest


def tag_labels(tags: Mapping[str, str]) -> tuple[str, ...]:
    """The labels of runs that have these tags."""
    return tuple(digest("tag", name, value) for name, value in tags.items())


@lru_cache(maxsize=256)
def target_label(job: str) -> str:
    """The label of the runs that execute this job's code, but are listed under a schedule's name."""
    return digest("target", job)


def parent_label(run_id: str) -> str:
    """The label of the runs that are steps of this run."""
    return digest("parent", run_id)
