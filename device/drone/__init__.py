"""The drone profile: what runs on board."""
