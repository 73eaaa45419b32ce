"""Rules across the records of a group: the grouping, their check, and their constraints."""
