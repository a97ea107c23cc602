"""Schedules, and turning their fires into runs."""
