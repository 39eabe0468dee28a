"""What the examples' `--view` does."""

import jrbd


def play(robot, xs, dt, ghost_xs=None):
    """Plays a robot's states in the browser until Ctrl+C, and those of a translucent copy if there are any."""
    with jrbd.Viewer() as viewer:
        motions = {viewer.add_robot(robot, xs[0, : robot.nq]): xs}
        if ghost_xs is not None:
            motions[viewer.add_ghost(robot, ghost_xs[0, : robot.nq])] = ghost_xs
        viewer.play(motions, dt)
        print(f"Playing at {viewer.url} until Ctrl+C", flush=True)
        viewer.wait()
