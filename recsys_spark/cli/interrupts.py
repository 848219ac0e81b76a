"""Ctrl-C. The command unwinds, so that it removes what it had begun, and no library adds a traceback."""

import logging
import signal
import threading
from typing import Any

from recsys_spark.spark import session


class Interrupts:
    came = False

    def __enter__(self) -> "Interrupts":
        self._earlier = signal.getsignal(signal.SIGINT)
        self._listen()
        # pyspark puts in a handler of its own, which calls the JVM over a socket that is in use.
        session.after_start.append(self._listen)
        return self

    def __exit__(self, *_: object) -> None:
        session.after_start.remove(self._listen)
        if self._can_listen and not self.came:
            signal.signal(signal.SIGINT, self._earlier)

    @property
    def _can_listen(self) -> bool:
        return threading.current_thread() is threading.main_thread() and self._earlier not in (signal.SIG_IGN, None)

    def _listen(self) -> None:
        if self._can_listen:
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: Any) -> None:
        self.came = True
        logging.disable()
        # A second one ends the process at once, which the warehouse survives too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        raise KeyboardInterrupt
