"""What runs at the field station."""
