"""Housekeeping: rescuing runs, pruning history, counting totals and noticing problems."""
