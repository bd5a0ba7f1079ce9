"""One thin file for each node: it converts messages, and calls the core."""
