"""MJCF, which MuJoCo compiles."""
