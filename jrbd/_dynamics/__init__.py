"""Forces, accelerations and inertias of a whole robot."""
