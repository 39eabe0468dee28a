"""Plays trajectories in the background, with a slider to seek."""

import threading
import time
from typing import Any

import numpy as np

from jrbd._viewer.figure import Figure

_FRAME_TIME = 1 / 60


class Playback:
    def __init__(self, server: Any, trajectories: dict[Figure, np.ndarray], dt: float, loop: bool) -> None:
        self._server, self._trajectories, self._dt, self._loop = server, trajectories, dt, loop
        self._steps = max(map(len, trajectories.values()))
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._folder = server.gui.add_folder("Playback")
        with self._folder:
            self._playing = server.gui.add_checkbox("Playing", True)
            self._slider = server.gui.add_slider("Step", 0, max(self._steps - 1, 1), 1, 0)
            self._speed = server.gui.add_slider("Speed", 0.1, 2.0, 0.1, 1.0)
        self._show(0)
        self._position = 0.0
        self._slider.on_update(self._seek)
        self._playing.on_update(self._rewind_at_the_end)
        self._thread = threading.Thread(target=self._run, name="jrbd playback", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._folder.remove()

    def _show(self, step: int) -> None:
        self._step = step
        with self._server.atomic():
            for figure, qs in self._trajectories.items():
                figure.set(qs[min(step, len(qs) - 1)])
            self._slider.value = step

    def _seek(self, event: Any) -> None:
        if event.client is not None:  # Not the playback's own move.
            step = min(int(self._slider.value), self._steps - 1)
            with self._lock:
                self._playing.value, self._position = False, float(step)
                self._show(step)

    def _rewind_at_the_end(self, _: Any) -> None:
        with self._lock:
            if self._playing.value and self._step == self._steps - 1:
                self._position = 0.0

    def _run(self) -> None:
        """Follows the clock, and skips the steps that fall between two frames."""
        before = time.monotonic()
        while not self._stopped.wait(_FRAME_TIME):
            now = time.monotonic()
            elapsed, before = now - before, now
            with self._lock:
                if not self._playing.value:
                    continue
                self._position += elapsed * self._speed.value / self._dt
                if self._position >= self._steps and not self._loop:
                    self._playing.value, self._position = False, self._steps - 1
                self._position %= self._steps
                if int(self._position) != self._step:
                    self._show(int(self._position))
