"""Compiled kernels, each of which works on four configurations at once, one in each SIMD lane.

The kernels know no particular robot. `tables.Tables` describes the arm and the scene at run time,
so one compilation serves every arm. They allocate nothing and check no bounds, so their callers
must size the arrays.
"""
