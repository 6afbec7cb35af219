"""A real S3-compatible server, on loopback."""

import json
import os
import socket
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from faults import on_stored_tokens
from support import TAILWH, assert_same_rows, program, run

import tailwh
from tailwh.ingest.write import committer
from tailwh.warehouse.storage.s3 import S3Store, s3_filesystem

pytestmark = pytest.mark.slow

SECRET = "not-to-be-printed"
SERVICES = ["master", "volume", "filer", "s3"]


class Relay:
    """Passes connections on to the server, and goes down after a set number of uploaded bytes."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.budget, self.lock = float("inf"), threading.Lock()
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def go_down_within(self, size):
        with self.lock:
            self.budget = min(self.budget, size)

    def recover(self):
        with self.lock:
            self.budget = float("inf")

    def accept(self, port):
        with suppress(OSError):
            while True:
                client, server = (
                    self.listener.accept()[0],
                    socket.create_connection(("127.0.0.1", port)),
                )
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, target, upload):
        with suppress(OSError):
            while data := source.recv(4096):
                with self.lock:
                    self.budget -= len(data) * upload
                if self.budget < 0:
                    break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    weed, data = program("weed"), tmp_path_factory.mktemp("s3")
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8)]
        names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        ports = {name: s.getsockname()[1] for name, s in zip(names, listeners, strict=True)}
        front = Relay(ports["s3.port"])  # while these ports are held, it cannot be given one
    flags = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false"
    flags += " -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=50"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{front.port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_CONFIG_FILE": os.devnull,
            "XDG_CACHE_HOME": str(data / "cache"),
        }.items():
            patch.setenv(name, value)
        command = [
            weed,
            "server",
            f"-dir={data}",
            *flags.split(),
            *(f"-{k}={v}" for k, v in ports.items()),
        ]
        with (data / "log").open("w") as log:
            server = subprocess.Popen(command, stdout=log, stderr=log, cwd=data)
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.1)
            s3_filesystem().mkdir("bucket")
            yield front
        finally:
            server.kill()
            server.wait()
            front.listener.close()


@pytest.mark.catalog
@pytest.mark.long
def test_everything_works_on_s3(relay, cli, small, other, corpus, undisturbed, monkeypatch):
    monkeypatch.setenv("TAILWH_WAREHOUSE", "s3://bucket/all")
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    s3, said = s3_filesystem(), []
    s3.put_file(corpus, "bucket/text/mixed.jsonl")

    def succeed(*arguments):
        result = cli(*arguments)
        said.extend([result.out, result.err])
        assert not result.status, result.err
        return result.out

    ingest = [
        "ingest",
        "--model",
        small,
        "--oracle",
        other,
        "--corpus",
        "s3://bucket/text/mixed.jsonl",
    ]
    for shard in ("1/2", "0/2"):
        succeed(*ingest, "--shard", shard)
    assert "Nothing to do" in succeed(*ingest)
    victim = s3.glob("bucket/all/parts/small*/*/*.tokens.parquet")[1]
    s3.pipe_file(victim, s3.cat_file(victim)[::-1])
    assert "was altered" in cli("verify").out
    succeed(*ingest)
    assert "7 now" in succeed("compact")  # one part for each output
    assert "intact" in succeed("verify")
    assert_same_rows(tailwh.connect(), undisturbed, ignoring="corpus")
    succeed("show", "small-mixed", 1, "--against", "other-mixed", "-o", "page.html")
    assert "other-mixed" in Path("page.html").read_text()

    # The shell from PyPI would download httpfs. conda-forge builds it, without DuckDB's signature.
    environment = os.environ | {"TAILWH_DUCKDB": program("duckdb")}
    sql = "SELECT loss FROM summary()"
    shell = run(*TAILWH, "shell", "-unsigned", "-json", "-c", sql, env=environment)
    assert [row["loss"] for row in json.loads(shell.stdout)] == pytest.approx(
        undisturbed.sql(sql)["loss"]
    )

    kept = [s3.cat_file(key) for key in s3.find("bucket/all")]
    kept += [p.read_bytes() for p in Path(os.environ["XDG_CACHE_HOME"]).rglob("*") if p.is_file()]
    for private in (SECRET, os.environ["AWS_ENDPOINT_URL"]):
        assert not any(private.encode() in data for data in kept)
        assert private not in "".join([*said, shell.stderr])
    succeed("rm", "small-mixed", "other-mixed")
    assert s3.find("bucket/all") == ["bucket/all/warehouse.json"]


def test_an_outage_during_a_write(relay, cli, small, other, corpus, undisturbed, monkeypatch):
    warehouse = f"s3://bucket/{uuid.uuid4().hex}"  # so that the test can be repeated on one server
    monkeypatch.setenv("TAILWH_WAREHOUSE", warehouse)
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    ingest = ["ingest", "--model", small, "--oracle", other, "--corpus", corpus]
    with monkeypatch.context() as patch:
        outage = on_stored_tokens(lambda: relay.go_down_within(200_000))
        patch.setattr(committer, "commit_encoded", outage)
        result = cli(*ingest)
    relay.recover()
    result.refused(warehouse, "same command again")
    assert os.environ["AWS_ENDPOINT_URL"] not in result.err
    stored = cli("runs", "--format", "json").rows()
    assert {row["status"] for row in stored} == {"partial"}
    assert any(row["tokens"] for row in stored)
    assert not cli(*ingest).status
    assert_same_rows(tailwh.connect(), undisturbed)


def test_only_one_creator_wins(relay):
    store = S3Store("s3://bucket/race")
    assert (store.create("key", b"first"), store.create("key", b"second")) == (True, False)
    assert store.read("key") == b"first"


def test_wrong_credentials_and_buckets(relay, cli, small, monkeypatch):
    cli("runs", "--warehouse", "s3://").refused("bucket")
    cli("ingest", "--model", small, "--corpus", "s3://bucket/none/*.txt").refused("no files")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    cli("runs", "--warehouse", "s3://bucket/all").refused("AWS settings")
