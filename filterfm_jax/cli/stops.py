"""Makes every request to stop unwind like Ctrl-C, so that no partial file is left behind."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


class Stops:
    """A signal that the caller ignores, as under `nohup`, stays ignored."""

    received: int = signal.SIGINT
    _deferring = _pending = False

    def __enter__(self) -> "Stops":
        heard = [x for x in _SIGNALS if signal.getsignal(x) != signal.SIG_IGN]
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._before = {x: signal.signal(x, self._stop) for x in heard if on_main_thread}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _stop(self, number: int, frame: object) -> None:
        self.received, self._pending = number, True
        if not self._deferring:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Lets the block finish first."""
        self._deferring, self._pending = True, False
        try:
            yield
        finally:
            self._deferring = False
        if self._pending:
            raise KeyboardInterrupt
