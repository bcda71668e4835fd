"""Times the library and the node on the same frames."""
