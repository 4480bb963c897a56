"""Live pictures: cameras, streams and files played in real time."""
