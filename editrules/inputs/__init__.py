"""Reading and validation of a run's inputs, which give a `PreparedBatch`."""
