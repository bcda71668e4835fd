"""Pixel encodings, image and video files, and drawing."""
