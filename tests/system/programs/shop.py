"""A steady Python workload whose stacks and lines the tests know.

Usage: shop.py PART SECONDS [GATE]. It spins until the file GATE exists, and then runs the part.
"""

import ctypes
import functools
import os
import sys
import threading
import time
import zlib
from typing import Callable, Iterator


def until(seconds: float) -> Iterator[None]:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        yield


def logged(function: Callable) -> Callable:
    @functools.wraps(function)
    def wrapper(*arguments: object) -> object:
        return function(*arguments)
    return wrapper


class Cart:
    def __init__(self) -> None:
        self.sum = self.checked

    @property
    def checked(self) -> int:
        return self.größe()

    @staticmethod
    def größe() -> int:
        return Cart.total()

    @classmethod
    @logged
    def total(cls) -> int:
        amount = 0
        for item in range(90000): amount ^= item  # noqa: E701 (three quarters)
        for item in range(30000): amount ^= item  # noqa: E701 (one quarter)
        return amount


def serve(seconds: float) -> None:
    for _ in until(seconds):
        Cart()


def compare(first: object, second: object) -> int:
    for _ in range(20000):
        pass
    return 0


def call_back(seconds: float) -> None:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    numbers = (ctypes.c_int * 8)()
    for _ in until(seconds):
        ctypes.CDLL(None).qsort(numbers, 8, 4, callback)


def squeeze(seconds: float) -> None:
    data = os.urandom(1 << 18)
    for _ in until(seconds):
        zlib.compress(data)


def in_threads(seconds: float) -> None:
    threads = [threading.Thread(target=part, args=[seconds / 2]) for part in (serve, squeeze)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def contend(seconds: float) -> None:
    hog = threading.Thread(target=serve, args=[seconds])
    hog.start()
    while hog.is_alive():
        time.sleep(0.002)


def crowd(seconds: float) -> None:
    """Threads wait behind one long call after another. The GIL often passes through brief ones."""
    def hold() -> None:
        for _ in until(seconds):
            sum(range(2000000))

    def pass_on() -> None:
        while holder.is_alive():
            os.stat("/")

    holder = threading.Thread(target=hold)
    threads = [holder, *(threading.Thread(target=pass_on) for _ in range(3))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_children(seconds: float) -> None:
    for _ in range(int(seconds / 0.02)):
        if not os.fork():
            serve(0.02)
            os._exit(0)
        os.wait()


def reuse(seconds: float) -> None:
    """Each function is freed before the next is made. They differ in nothing but their names.

    Each is a leaf and a caller, and is called often enough for 3.11 to give it a version.
    """
    for number, _ in enumerate(until(seconds)):
        for parity, caller in enumerate((call_even, call_odd)):
            name, space = f"made_{number:06}_{parity}", {"count": count}
            exec(f"def {name}():\n    for _ in range(250): pass\n    count()", space)
            caller(space.pop(name))


def rename(seconds: float) -> None:
    """As reuse(), but the names are not interned."""
    def template() -> None:
        for _ in range(250):
            pass
        count()

    fields = [field for field in ("co_name", "co_qualname") if hasattr(template.__code__, field)]
    for number, _ in enumerate(until(seconds)):
        for parity, caller in enumerate((call_even, call_odd)):
            names = dict.fromkeys(fields, f"made_{number:06}_{parity}")
            hash(names["co_name"])
            caller(type(template)(template.__code__.replace(**names), globals()))


def run_modules(seconds: float) -> None:
    """Each module's own code is freed after a moment, and its function stays."""
    spaces = []
    for _ in until(seconds):
        spaces.append({"count": count})
        exec(compile("def stays(): pass\nfor _ in range(20): count()",
                     f"brief_{len(spaces)}.py", "exec"), spaces[-1])


def count() -> None:
    for _ in range(250):
        pass


def call_even(function: Callable) -> None:
    for _ in range(300):
        function()


def call_odd(function: Callable) -> None:
    for _ in range(300):
        function()


def descend(depth: int, seconds: float) -> None:
    descend(depth - 1, seconds) if depth else serve(seconds)


def deep(seconds: float) -> None:
    descend(700, seconds)


for _ in until(30 if sys.argv[3:] else 0):
    if os.path.exists(sys.argv[3]):
        break
globals()[sys.argv[1]](float(sys.argv[2]))
