"""Compiles small graphs, of policies and of updates, to machine code for this CPU.

NumPy code runs once on a `tracer`, which leaves `steps` on a `tape`. `passes` shortens them, and
`program` turns them into a list of calls of `kernels`, which are written in `assembly`.
"""
