"""Deadlocks, and waits that look like them. Each thread prints its name and its id."""

import contextlib
import os
import sys
import threading
import time
from threading import Lock, RLock


def start(name, step, *arguments):
    def run():
        os.write(1, f"{name} {os.readlink('/proc/thread-self').split('/')[-1]}\n".encode())
        step(*arguments)
    threading.Thread(target=run).start()


def rest():
    time.sleep(1e6)


def compute():
    while True:
        sum(range(1000))


def enter(lock, step=rest):
    for _ in range(1):
        with lock, contextlib.suppress(KeyError):
            try:
                step()
            finally:
                os.getpid()


def acquire(lock, step=rest):
    lock.acquire()
    step()


def acquire_timed(lock):
    lock.acquire(timeout=1e6)


def ring(name, locks, hold=enter, ask=enter):
    """Thread n holds lock n, and then asks for the next."""
    held = threading.Barrier(len(locks))
    for i, lock in enumerate(locks):
        following = locks[(i + 1) % len(locks)]
        start(f"{name}{i}", hold, lock, lambda wanted=following: (held.wait(), ask(wanted)))


def hog(name, activity):
    """Holds two locks and does something else, while a thread waits for each."""
    first, second = Lock(), RLock()
    with first, second:
        start(name + "0", enter, first)
        start(name + "1", enter, second)
        activity()


def hand_over(name, lock):
    """Another thread takes the lock without `with`, and a third waits for it."""
    start(name + "_taker", acquire, lock, lambda: (start(name + "0", enter, lock), rest()))


def left():
    lock = Lock()
    with lock:
        pass
    hand_over("left", lock)
    time.sleep(1e6)


def released():
    lock = Lock()
    with lock:
        lock.release()
        hand_over("released", lock)
        rest()


def awaiting():
    lock = Lock()
    with lock:
        hand_over("awaiting", lock)
        threading.Condition(lock).wait()


def main():
    if sys.argv[1] == "one":
        return ring("one", [RLock(), RLock()])
    if sys.argv[1] == "stuck":
        return ring("stuck", [Lock(), Lock()], acquire, acquire)
    ring("rlocks", [RLock(), RLock()])
    ring("acquired", [RLock(), RLock()], acquire, acquire)
    ring("conditions", [threading.Condition(), threading.Condition()])
    ring("locks", [Lock(), Lock(), Lock()])
    ring("mixed", [Lock(), RLock()], ask=acquire)
    ring("alone", [Lock()])
    ring("timed", [Lock(), RLock()], ask=acquire_timed)
    for name, activity in ("sleeping", rest), ("expecting", threading.Event().wait):
        start(name, hog, name, activity)
    for step in left, released, awaiting:
        start(step.__name__, step)
    start("computing", hog, "computing", compute)


main()
