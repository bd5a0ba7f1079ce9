"""The compiled kernel of whole bodies. It builds on the planner's, but has a cache of its own."""
