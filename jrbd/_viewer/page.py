"""What a viewer's page has besides the scene: its layout, its title, its notices and the framing of its camera."""

import html
import re
from importlib import resources
from typing import Any

import numpy as np

_NOTICE = "margin: 0.5em 0.75em; padding: 0.5em; font-size: 0.8em; background: #fff3bf; color: #333"
_STYLE = """.mantine-Slider-markLabel { white-space: nowrap }
.mantine-Slider-markWrapper:nth-last-child(1 of .mantine-Slider-markWrapper) .mantine-Slider-markLabel {
  transform: translate(-100%, 0.05rem) !important }
.mantine-Slider-markWrapper:nth-child(1 of .mantine-Slider-markWrapper) .mantine-Slider-markLabel {
  transform: translate(0, 0.05rem) !important }"""


class Page:
    def __init__(self, server: Any) -> None:
        self._server = server
        # The share button would open a tunnel from the internet.
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()  # Beside the canvas, where it hides nothing.
        server.gui.main_panel.set_width(384)
        script = resources.files(__package__ or "").joinpath("page.js").read_text("utf-8")
        server.gui.add_html(f"<style>{_STYLE}</style>{_running(script)}")
        self._title = server.gui.add_html("")
        self.set_title("jrbd")
        server.on_client_connect(self._keep_in_view)

    def set_title(self, title: str) -> None:
        self._title.content = _running("document.title = this.alt", title)

    def say(self, notice: str) -> None:
        """Puts a notice at the top of the panel. A name in backticks is shown as code."""
        text = re.sub(r"`([\w-]+)`", r"<code>\1</code>", html.escape(notice))
        self._server.gui.add_html(f'<p style="{_NOTICE}; overflow-wrap: anywhere">{text}</p>', order=-1)

    async def _keep_in_view(self, client: Any) -> None:
        """A field of view is vertical, so a canvas that is taller than wide needs a wider one."""
        fitted = 1.0

        async def fit(camera: Any) -> None:
            nonlocal fitted
            if 0 < (aspect := min(camera.aspect, 1.0)) != fitted:
                fitted = aspect
                camera.fov = 2 * float(np.arctan(np.tan(self._server.initial_camera.fov / 2) / aspect))

        client.camera.on_update(fit)
        await fit(client.camera)


def _running(script: str, text: str = "") -> str:
    """HTML that runs a script, which finds `text` in `this.alt`. A <script> that joins a live page would not run."""
    return f'<img hidden src="data:," alt="{html.escape(text)}" onerror="{html.escape(script)}">'
