"""The map's compiled kernels, cached apart from the planner's.

Lengths are in voxels unless a name says otherwise. The kernels allocate nothing and check no
bounds; their callers size the arrays.
"""
