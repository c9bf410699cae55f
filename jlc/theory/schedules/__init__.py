"""One pass of SGD with momentum or a schedule.

A schedule leaves no generating function, so the contours of `theory.training` do not apply. Instead `modes` turns the
chain into a few hundred real modes, and `recursion` follows their second moments through the run.
"""
