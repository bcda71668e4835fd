"""Programs that start, drive or check a node. The node imports none of them."""
