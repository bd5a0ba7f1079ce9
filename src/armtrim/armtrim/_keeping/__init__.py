"""Which version is in force on a running arm, and how versions travel between nodes."""
