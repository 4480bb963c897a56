"""Run an operant box, enrol its animals, and work on its logs and videos."""
