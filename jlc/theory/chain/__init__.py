"""One solver for the input, every layer and the samples, at any real or complex ridge.

`levels` lays the chain out, `roots` solves it at one ridge, and `paths` follows that root into the complex plane.
`overlaps` and `two_point` give the mean product of two fits' residuals, from which every error follows.
"""
