"""One module for each command; a sub-package is a group of commands."""
