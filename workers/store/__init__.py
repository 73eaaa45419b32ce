"""The service's persistent state: rows in a database, and directories in storage."""
