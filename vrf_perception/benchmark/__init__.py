"""Times the library and the node, and finds the model that keeps up with a camera."""

ENCODINGS = ("jpeg", "h264", "raw")  # in which the whole node is fed
