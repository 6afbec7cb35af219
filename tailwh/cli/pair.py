"""`tailwh pair`."""

import shlex
from typing import Annotated

from typer import Argument, Option

from tailwh.cli.options import WarehousePath
from tailwh.ingest.allocator import tune_memory
from tailwh.ingest.request import parse_shard
from tailwh.output.terminal import inert, notice
from tailwh.service import Service


def pair(
    run: Annotated[str, Argument(help="The model's run.")],
    oracle_run: Annotated[str, Argument(help="The run of a better model, on the same corpus.")],
    support_floor: Annotated[
        float, Option(metavar="P", help="The oracle's probability that counts as impossible.")
    ] = 1e-7,
    device: Annotated[
        str | None, Option(metavar="D", help="Default: cuda, else mps, else cpu.")
    ] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Do share I of N, from 0.")] = "0/1",
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run code that comes with a model.")
    ] = False,
    warehouse: WarehousePath = None,
) -> None:
    """Compare two runs' distributions, token by token. The same command again resumes."""
    from tailwh.output.progress import ProgressBar
    from tailwh.replaying import Replay

    tune_memory()
    with ProgressBar(visible=True) as bar:
        replay = Replay(
            Service(warehouse, notice), bar, device, parse_shard(shard), trust_remote_code
        )
        output = replay.pair(run, oracle_run, support_floor)
    status = "complete" if output.ledger.complete else "partial"
    print(inert(f"{output.label}: {output.ledger.rows:,} tokens, {status}"), flush=True)
    where = f" --warehouse {shlex.quote(warehouse)}" if warehouse else ""
    notice(f"Next: tailwh query divergence{where}")
