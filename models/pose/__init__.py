"""Keypoints, heading and body length."""
