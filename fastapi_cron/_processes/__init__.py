"""Jobs in child processes: what the parent sends, and what a child does with it."""
