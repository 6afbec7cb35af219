"""`tailwh doctor`."""

from itertools import chain
from typing import Annotated

from typer import Option

from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.model.options import DTYPE
from tailwh.output.terminal import inert
from tailwh.warehouse.errors import TailwhError

_VERDICTS = {True: "ok", False: "FAILED", None: ""}


def doctor(
    device: Annotated[
        str | None, Option(metavar="D", help="Default: cuda, else mps, else cpu.")
    ] = None,
    dtype: Annotated[str, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = "float32",
) -> None:
    """Check this machine's numbers and speed with random models. It needs no network."""
    DTYPE("--dtype", dtype)
    from tailwh.ingest.doctor import Doctor

    tune_memory()
    trial, failed = Doctor(device, dtype), list[str]()
    for subject, text, passed in chain(trial.check(), trial.measure()):
        print(inert(f"{subject:<11}{_VERDICTS[passed]:<7}{text}"), flush=True)
        failed += [subject.lower()] if passed is False else []
    if failed:
        raise TailwhError(
            f"These checks failed: {', '.join(dict.fromkeys(failed))}.\n"
            "Try another --device or --dtype, and send this output with any bug report."
        )
    print("All checks passed.")
