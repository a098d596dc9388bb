"""How each Python contender is called, one to a file. The whole of each function is timed.

Packages are imported in the functions because no environment has them all. The worker loads
them beforehand, so these imports cost nothing.
"""
