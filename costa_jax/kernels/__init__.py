"""A small function of arrays as one CUDA kernel, in which each row of a batch has a thread."""
