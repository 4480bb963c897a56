"""What runs on a camera trap, a drone or a rig."""
