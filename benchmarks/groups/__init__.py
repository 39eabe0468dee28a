"""One module per table. Each has `run(subjects, peers) -> Table`."""

GROUPS = ("dynamics", "scaling", "startup", "memory", "precision")
