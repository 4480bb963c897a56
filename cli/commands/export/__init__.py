"""Write a station in another program's format."""
