"""The back end for NVIDIA GPUs: Pallas kernels that give each thread one problem."""
