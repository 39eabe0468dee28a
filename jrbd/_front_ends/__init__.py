"""What the NumPy and PyTorch front ends are made of."""
