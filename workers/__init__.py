"""The job store, and the workers that run its jobs."""
