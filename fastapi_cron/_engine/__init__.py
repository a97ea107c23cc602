"""Every decision about fires and runs, one duty to a file. `node` puts them together."""
