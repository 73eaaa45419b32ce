"""The search for a record that satisfies constraints, or for a conflict set that proves there is none."""
