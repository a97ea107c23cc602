"""A run's life, from being submitted to its ending."""
