"""Files and data frames, to and from tables of text."""
