"""The shipped recipes. A package, so that a wheel includes them."""
