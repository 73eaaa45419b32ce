"""Long-lived resources that requests share."""
