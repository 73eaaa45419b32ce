"""One module for each group of routes. None imports another."""
