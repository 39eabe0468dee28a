"""Small dense linear algebra, written so that kernels fold its zeros away."""
