"""The model: its specification, priors, update directions and conjugate updates."""
