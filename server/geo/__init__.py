"""From aerial images to a georeferenced landscape, and from boxes in frames to animals on the ground."""
