"""What the examples' `--view` does."""

import jrbd


def play(plant, xs, dt, ghost_xs=None, us=None):
    """Plays a plant's states in the browser until Ctrl+C, and any ghost's. With `us`, it shows contact forces."""
    with jrbd.Viewer() as viewer:
        scene = viewer.add_robot(plant, xs[0])
        motions = {scene: xs}
        if ghost_xs is not None:
            motions[viewer.add_ghost(plant, ghost_xs[0])] = ghost_xs
        viewer.play(motions, dt, inputs={} if us is None else {scene: us})
        print(f"Playing at {viewer.url} until Ctrl+C", flush=True)
        viewer.wait()
