"""Machine code that we write ourselves, where XLA's many small kernels are too slow.

`rows` compiles a small function of arrays, such as a robot's step, for a whole batch: each row gets
a SIMD lane of a CPU or a thread of a GPU. `mlp` is a network's forward and backward pass on a CPU,
`elementwise` is an optimiser's step there, and `threefry` makes its random bits.
"""
