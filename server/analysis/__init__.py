"""What the animals do: events, occupancy, activity, associations and home ranges."""
