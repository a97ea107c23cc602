"""Logs, error reports, traces and metrics. A submodule that is named for a product needs the extra of that name."""
