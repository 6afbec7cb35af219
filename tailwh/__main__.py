"""The program `tailwh`."""

import atexit
import os


def run() -> None:
    """Ends without taking torch's modules apart, which would add a second to every job."""
    statuses: list[int] = []
    # Registered first, so it runs last: after threads have ended, and all other clean-up is done.
    atexit.register(lambda: statuses and os._exit(statuses[0]))
    from tailwh.cli import main

    try:
        main()
    except SystemExit as stop:
        statuses.append(int(stop.code or 0))
        raise


if __name__ == "__main__":
    run()
