"""Compiled code, on the planner's. It has its own cache, so an edit here leaves the planner's."""
