"""What a rule set implies, and what is wrong with it."""
