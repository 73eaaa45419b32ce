"""Low-latency scoring of a few records with a stored model."""
