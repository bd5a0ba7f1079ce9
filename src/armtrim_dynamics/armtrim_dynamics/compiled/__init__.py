"""The fast back end: trace an algorithm for one robot, differentiate it, and compile it."""
