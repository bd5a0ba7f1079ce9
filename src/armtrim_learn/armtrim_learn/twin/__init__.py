"""A fast copy of one arm, many times over, for a policy to explore on."""
