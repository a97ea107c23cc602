"""Workflows: their journals, replaying them, and passing word between a workflow and its steps."""
