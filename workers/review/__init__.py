"""Browsing a result, and storing clerks' decisions about it."""
