"""Tools for testing an app's jobs."""
