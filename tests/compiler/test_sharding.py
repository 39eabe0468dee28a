"""Batches across devices and processes. JAX fixes its devices when it starts, so these run as scripts."""

import contextlib
import socket
import subprocess
from pathlib import Path

from scripts import command_for


def test_four_devices():
    subprocess.run(command_for(Path(__file__).with_name("sharded.py")), check=True, timeout=300)


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        command = command_for(Path(__file__).with_name("two_processes.py"), str(probe.getsockname()[1]))
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen([*command, index])) for index in "01"]
        for process in processes:
            stack.callback(process.kill)
        assert [process.wait(300) for process in processes] == [0, 0]
