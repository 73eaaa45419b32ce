"""The model file: its schema, its validation, and its alignment to a later batch."""
