"""Detectors that come as ONNX files: those that Ultralytics or `vrf export` wrote."""
