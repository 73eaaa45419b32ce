"""The tasks that a sandbox can run. Only the child process imports this package."""
