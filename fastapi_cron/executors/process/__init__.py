"""A pool of child processes that exchange messages with their parent. It knows nothing of jobs."""
