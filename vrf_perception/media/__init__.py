"""Pixel encodings, image and video files, sources of frames, and drawing."""
