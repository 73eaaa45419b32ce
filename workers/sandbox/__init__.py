"""The child process that handles users' data, and the parent's interface to it."""
