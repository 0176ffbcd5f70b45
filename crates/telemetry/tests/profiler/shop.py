"""Three workers. `price` takes a quarter of their CPU time, and `fetch` sleeps. A timer that serves nothing sleeps too."""
import os
import threading
import time


class Cart:
    def price(self) -> None:
        for _ in range(10_000):
            pass


def render() -> None:
    for _ in range(30_000):
        pass


def total() -> None:
    Cart().price()


def fetch() -> None:
    time.sleep(0.001)


def timer() -> None:
    time.sleep(600)


def serve() -> None:
    threading.Thread(target=timer).start()
    while True:
        total()
        render()
        fetch()


if os.fork() and os.fork():
    print(flush=True)
serve()
