"""`vrf demo`: a rendered flight, or the user's frames, through the real node."""
