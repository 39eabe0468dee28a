"""The `Builder`, and how its description becomes a `Robot`."""
