"""Readers that feed a `Vehicle` or a `CameraRig` from the topics of an autopilot or a gimbal."""
