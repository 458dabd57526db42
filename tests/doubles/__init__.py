"""Stand-ins for the GPU stack, so that every line of the CUDA path runs without a GPU."""
