"""The benchmarks of the GPU kernels. They need neither Pinocchio nor MuJoCo."""
