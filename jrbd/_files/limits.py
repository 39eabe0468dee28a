"""How large a description may be: far beyond real robots, and checked before the work that each limit bounds."""

MAX_BYTES = 32 * 2**20
MAX_JSON_BYTES = 512 * 2**20
"""A robot from `from_mujoco` holds all of its meshes, and a stack holds many robots."""
MAX_ELEMENTS = 200_000
MAX_MARKS = 1_000_000
"""The most attributes in a file, and the most of the characters `<` and `&`."""
MAX_DEPTH = 1000

MAX_LINKS = 5000
MAX_SHAPES = 10_000
"""The most visuals or collision shapes of a URDF, or geoms and sites of an MJCF."""

MAX_FILES = 1000
MAX_FILE_DEPTH = 50
MAX_COPIES = 10_000
"""The most elements that `<replicate>`, `<attach>`, `<composite>` and `<flexcomp>` may add."""
MAX_MJCF_DEPTH = 499
"""MuJoCo's parser goes no deeper."""
MAX_OTHERS = 10_000
"""The most keyframes of an MJCF, and the most other elements that are not bodies, joints, geoms or sites."""
MAX_SAMPLES = 20_000_000
"""The most numbers that an MJCF's height fields, built-in meshes and actuator states may ask for."""
MAX_KEY_POSITIONS = 200_000
"""The most keyframes times joints."""
