"""The lifecycle node: its parameters, cameras, scheduling and diagnostics."""
