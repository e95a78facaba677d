"""Guards against other threads, forked processes and SIGINT."""

import math
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from jax._src import xla_bridge
from numpyro import handlers

_HANDLER_LOCK = threading.RLock()
_fork_state = {"parent_used_jax": False, "is_unusable": False}


@contextmanager
def isolate_handlers() -> Iterator[None]:
    """Hide a program's sites from enclosing handlers and from ordmix calls in other threads.

    NumPyro has one handler stack per process. The lock covers only the program's Python code, so
    compilation and compiled code still run in parallel.
    """
    with _HANDLER_LOCK, handlers.block():
        yield


def check_runtime_not_forked() -> None:
    """Raise in a forked child whose parent had initialised JAX, where JAX would deadlock."""
    if _fork_state["is_unusable"]:
        raise RuntimeError(
            "This process was forked after its parent initialised JAX, whose threads do not "
            "survive a fork. Use the 'spawn' start method, as in "
            "multiprocessing.get_context('spawn'), or use threads."
        )


if hasattr(os, "register_at_fork"):
    # JAX has no public test for an initialised backend.
    os.register_at_fork(
        before=lambda: _fork_state.update(parent_used_jax=xla_bridge.backends_are_initialized()),
        after_in_child=lambda: _fork_state.update(is_unusable=_fork_state["parent_used_jax"]),
    )


class InterruptGuard:
    """A context that counts SIGINTs, so that none can discard the results of `call`.

    Up to the first `call`, SIGINT raises KeyboardInterrupt as usual. After it, only `call` is
    interruptible. Outside the context or the main thread, no signal handler is installed.
    """

    def __init__(self) -> None:
        self.count = 0
        self._threshold: float = 1
        self._previous_handler: Any = None

    def __enter__(self) -> Self:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and callable(handler := signal.getsignal(signal.SIGINT)):
            self._previous_handler = handler
            signal.signal(signal.SIGINT, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        if self._previous_handler is not None:
            signal.signal(signal.SIGINT, self._previous_handler)

    def call[T](self, function: Callable[..., T], *args: Any, threshold: int = 1) -> T | None:
        """Return `function(*args)`, or None as soon as `count` has reached `threshold`."""
        try:
            self._threshold = threshold
            return function(*args) if self.count < threshold else None
        except KeyboardInterrupt:
            self._threshold, self.count = math.inf, max(self.count, threshold)
            return None
        finally:
            self._threshold = math.inf

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        try:
            self._previous_handler(number, frame)
        except KeyboardInterrupt:
            self.count += 1
            if self.count >= self._threshold:
                raise
