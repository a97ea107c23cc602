"""Jobs, runs and the fleet, laid out for people."""

from collections.abc import Sequence
from dataclasses import asdict
from textwrap import indent

from fastapi_cron._util.text import clip
from fastapi_cron.admin.models import JobDetail, JobSummary, RunDetail, RunSummary
from fastapi_cron.cli.output import cell, fields, lines, paragraphs, table
from fastapi_cron.registry import Health, NodeInfo, QueueInfo, StepInfo


def jobs(models: Sequence[JobSummary]) -> str:
    """A line for each job."""
    headings = "name", "kind", "status", "schedule", "next run", "last run"
    rows = (
        (job.name, job.kind, job.status, job.description, job.next_run, job.recent[0].state if job.recent else None)
        for job in models
    )
    return table(headings, rows) or "No jobs."


def job(model: JobDetail) -> str:
    """One job, with its coming fires, its latest runs and the fires that made none."""
    return paragraphs(
        fields(model.model_dump(exclude={"next_run", "next_runs", "recent", "skips"})),
        table(["next runs"], ([fire] for fire in model.next_runs)),
        table(["run", "state", "finished"], ((run.id, run.state, run.finished_at) for run in model.recent)),
        table(["fire", "what happened"], ((skip.scheduled_at, skip.reason) for skip in model.skips)),
    )


def runs(models: Sequence[RunSummary]) -> str:
    """A line for each run."""
    headings = "id", "job", "state", "attempt", "scheduled", "took", "note"
    rows = [(run.id, run.job, run.state, run.attempt, run.scheduled_at, _took(run), _note(run)) for run in models]
    if any(run.tags for run in models):
        return table((*headings, "tags"), ((*row, _tags(run)) for row, run in zip(rows, models, strict=True)))
    return table(headings, rows) or "No runs."


def run(model: RunDetail) -> str:
    """One run, with its attempts and its latest traceback."""
    attempts = [(each.number, each.outcome, each.started_at, each.node, each.error) for each in model.attempts]
    unset = [name for name in ("cancel_requested", "is_workflow") if not getattr(model, name)]
    traceback = next((each.traceback for each in reversed(model.attempts) if each.traceback), "")
    return paragraphs(
        fields(asdict(model) | dict.fromkeys(["attempts", *unset])),
        table(["attempt", "outcome", "started", "node", "error"], attempts),
        indent(lines(traceback.rstrip()), "  "),
    )


def steps(found: Sequence[StepInfo]) -> str:
    """A line for each of a workflow's calls."""
    rows = (
        (step.kind, step.name, step.key, step.state, step.created_at, step.finished_at, step.run_id, _step_note(step))
        for step in found
    )
    return table(("call", "name", "key", "state", "made", "finished", "run", "note"), rows) or "No steps."


def health(model: Health, problems: list[str], nodes: Sequence[NodeInfo], queues: Sequence[QueueInfo]) -> str:
    """The verdict, then the nodes and the queues."""
    node_rows = ((node.id, node.seen_at, node.running, _queues(node)) for node in nodes)
    return paragraphs(
        "\n".join(map(cell, problems)) or f"Healthy. This host's clock is {model.clock_skew:+.3f} s from the store's.",
        table(["node", "seen", "running", "queues"], node_rows),
        table(["queue", "paused", "queued", "running", "failed", "next due"], map(_queue_row, queues)),
    )


def _queue_row(queue: QueueInfo) -> Sequence[object]:
    counts = queue.counts
    return queue.name, queue.paused, counts["queued"], counts["running"], counts["failed"], queue.next_due_at


def _queues(node: NodeInfo) -> str | None:
    if not node.work:
        return None
    return "all" if node.queues is None else ",".join(node.queues) or None


def _tags(run: RunSummary) -> str:
    return " ".join(f"{name}={value}" for name, value in (run.tags or {}).items())


def _step_note(step: StepInfo) -> str:
    if step.total is not None:
        return f"{step.done:,} of {step.total:,}"
    return f"until {cell(step.due_at)}" if step.state == "waiting" and step.due_at else clip(step.error or "", 60)


def _took(run: RunSummary) -> str | None:
    if run.started_at and run.finished_at:
        return f"{(run.finished_at - run.started_at).total_seconds():,.2f} s"
    return None


def _note(run: RunSummary) -> str:
    if run.state == "running" and run.progress is not None:
        return clip(f"{run.progress:.0f}% {run.message or ''}", 60)
    return clip(f"waiting for {run.waiting_for}" if run.waiting_for else run.error or "", 60)
