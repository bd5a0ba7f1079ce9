"""Other libraries, set up to do the same work as armtrim so that the two can be compared."""
