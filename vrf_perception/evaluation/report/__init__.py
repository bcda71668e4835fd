"""An evaluation as a table for the terminal, as one HTML page, and as files of results."""
