"""The stages of a run over a batch, with checkpoints and disclosure control."""
