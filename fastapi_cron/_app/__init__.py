"""Putting a node together for an app's lifespan."""
