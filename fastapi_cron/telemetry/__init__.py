"""Tracing and metrics. Each submodule needs the extra of its name, and costs nothing until it is used."""
