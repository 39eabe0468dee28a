"""One module per table. Each has `run(subjects, peers) -> Table`."""

GROUPS = (
    "dynamics",
    "kinematics",
    "derivatives",
    "rollouts",
    "contact",
    "constraints",
    "arithmetic",
    "ilqr",
    "ik",
    "collision",
    "identification",
    "front_ends",
    "control_loop",
    "scaling",
    "startup",
    "compilation",
    "memory",
    "precision",
)
