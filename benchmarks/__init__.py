"""Timings of fastapi_cron beside its peers. Run them with `make bench`, on an otherwise idle machine."""
