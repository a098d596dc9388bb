"""The problem, its certificate, the methods, and the reductions that wrap any method."""
