"""report.html, and the display of a result in a notebook."""
