"""A command in a terminal of its own, which a test can type into and close."""

import os
import pty
import re
import select
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

_PATIENCE_SECONDS = 900


class Terminal:
    def __init__(self, process, master):
        self.process, self._master, self.screen = process, master, ""
        self._seen = {psutil.Process(process.pid)}

    def wait_for(self, pattern):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not re.search(pattern, self.screen):
            assert time.monotonic() < deadline and (self._read() or self.running()), self.screen

    def press_ctrl_c(self):
        self.running()
        os.write(self._master, b"\x03")

    def close(self):
        self.running()
        os.close(self._master)
        self._master = None

    def wait_until_all_have_ended(self):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._read() or self.running():
            assert time.monotonic() < deadline, self.screen
        return self.process.wait()

    def running(self):
        """The command and all that it has started, even where a parent has gone."""
        alive = []
        for process in list(self._seen):
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
                    self._seen.update(process.children(recursive=True))
        return alive

    def _read(self):
        with suppress(OSError):
            if self._master and select.select([self._master], [], [], 0.1)[0]:
                self.screen += os.read(self._master, 65536).decode(errors="replace")
                return True
        time.sleep(0.1)
        return False


@contextmanager
def terminal(command, folder):
    master, slave = pty.openpty()

    def log_in():
        os.login_tty(slave)
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)

    process = subprocess.Popen(command, cwd=folder, preexec_fn=log_in, stdin=slave, stdout=slave)
    os.close(slave)
    opened = Terminal(process, master)
    try:
        yield opened
    finally:
        for left in opened.running():
            with suppress(psutil.NoSuchProcess):
                left.kill()
        process.wait()
        if opened._master:
            opened.close()
