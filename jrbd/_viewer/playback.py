"""Plays trajectories in the background, with a slider to seek."""

import asyncio
import threading
import time
from typing import Any, NamedTuple

import numpy as np

from jrbd._viewer.figure import Figure

_FRAME_TIME = 1 / 60
_SETTLING_TIME = 0.2
"""After the last seek, in s. Sooner, the slider would jump back under a hand that drags it."""


class Trajectory(NamedTuple):
    xs: np.ndarray
    us: np.ndarray | None
    """One for each state."""


class Playback:
    """A thread of its own moves the figures. The slider is read and written on the server's event loop alone, so that
    the playback's own moves never overwrite a seek."""

    def __init__(self, server: Any, trajectories: dict[Figure, Trajectory], dt: float, loop: bool) -> None:
        self._server, self._trajectories, self._dt, self._loop = server, trajectories, dt, loop
        self._steps = max(len(xs) for xs, _ in trajectories.values())
        self._events: asyncio.AbstractEventLoop = server.get_event_loop()
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._position = 0.0
        self._settling: asyncio.TimerHandle | None = None
        self._folder = server.gui.add_folder("Playback", order=-0.5)
        with self._folder:
            self._playing = server.gui.add_checkbox("Playing", True)
            self._slider = server.gui.add_slider("Step", 0, max(self._steps - 1, 1), 1, 0)
            self._speed = server.gui.add_slider("Speed", 0.1, 2.0, 0.1, 1.0)
        self._show(0)
        self._slider.on_update(self._seek)
        self._playing.on_update(self._rewind_at_the_end)
        self._thread = threading.Thread(target=self._run, name="jrbd playback", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        with self._lock:
            self._folder.remove()

    def _show(self, step: int) -> None:
        self._step = step
        with self._server.atomic():
            for figure, (xs, us) in self._trajectories.items():
                own = min(step, len(xs) - 1)
                figure._move(xs[own], None, None if us is None else us[own])

    def _tell(self, again: bool = False) -> None:
        """Moves the slider to the position. With `again`, even if the server holds that it is there."""
        with self._lock, self._server.atomic():
            if not self._stopped.is_set():
                if again:
                    self._slider.value = -1  # Only a change is sent, and of several changes only the last.
                self._slider.value = int(self._position)

    async def _seek(self, event: Any) -> None:
        if event.client is None:  # The playback's own move.
            return
        with self._lock:
            self._playing.value = False
            self._position = float(np.clip(self._slider.value, 0, self._steps - 1))
        # Moves that were on their way to the page overwrite the number that the user chose there.
        if self._settling is not None:
            self._settling.cancel()
        self._settling = self._events.call_later(_SETTLING_TIME, self._tell, True)

    async def _rewind_at_the_end(self, _: Any) -> None:
        with self._lock:
            if self._playing.value and int(self._position) == self._steps - 1:
                self._position = 0.0

    def _advanced(self, elapsed: float) -> int:
        """The step to show."""
        with self._lock:
            if self._playing.value:
                self._position += elapsed * max(self._speed.value, 0) / self._dt
                if self._position >= self._steps and not self._loop:
                    self._playing.value, self._position = False, self._steps - 1
                self._position %= self._steps
            return int(self._position)

    def _run(self) -> None:
        """Follows the clock, and skips the steps that fall between two frames."""
        before = time.monotonic()
        while not self._stopped.wait(_FRAME_TIME):
            now = time.monotonic()
            step, before = self._advanced(now - before), now
            if step != self._step:
                self._show(step)
                if not self._events.is_closed():  # As it is while Python exits.
                    self._events.call_soon_threadsafe(self._tell)
