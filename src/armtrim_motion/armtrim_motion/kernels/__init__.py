"""Compiled kernels. Each works on four configurations at once, one in each lane of a SIMD register.

They know no robot: `tables.Tables` describes the arm and the scene at run time, so one compilation
serves every arm. They allocate nothing and check no bounds; their callers size the arrays.
"""
