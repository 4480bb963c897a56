"""report.html and the tables beside it."""
