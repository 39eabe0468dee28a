"""One module per table. Each has `run(subjects, peers) -> Table`."""

GROUPS = (
    "dynamics",
    "kinematics",
    "derivatives",
    "ilqr",
    "ik",
    "identification",
    "scaling",
    "startup",
    "compilation",
    "memory",
    "precision",
)
