"""Each executor makes one call of a job and reports one outcome."""
