"""Ctrl-C, SIGTERM and SIGHUP stop the work, but not the saving of its result."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
# `timeout`, mpirun and a closing terminal send their signal twice. A later one means "now".
_GRACE_SECONDS = 2.0


class _Signals:
    """`status` is 0 until a signal comes, and then 128 plus its number, as a shell reports it."""

    status, _since, _stoppable = 0, 0.0, False

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """Take over the signals, except those that are ignored, as SIGHUP is under nohup."""
        self.status = 0
        with contextlib.ExitStack() as restore:
            for number in signal.Signals:
                ours = number.name in _NAMES and signal.getsignal(number) != signal.SIG_IGN
                if ours and threading.current_thread() is threading.main_thread():
                    restore.callback(signal.signal, number, signal.signal(number, self._receive))
            yield

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        """A signal raises KeyboardInterrupt in here, and so does one that came earlier."""
        self._stoppable = True
        try:
            if self.status:
                raise KeyboardInterrupt
            yield
        except Exception as error:
            if self.status:  # an import or a query turns the interrupt into an error of its own
                raise KeyboardInterrupt from error
            raise
        finally:
            self.hold()

    def hold(self) -> None:
        """From now on there is a result to lose, so a signal only sets `status`."""
        self._stoppable = False

    def _receive(self, number: int, frame: object) -> None:
        first = not self.status
        if first:
            self.status, self._since = 128 + number, time.monotonic()
        if (first and self._stoppable) or time.monotonic() > self._since + _GRACE_SECONDS:
            raise KeyboardInterrupt


signals = _Signals()
