"""Jobs as plain data: their options, schedules and arguments."""
