"""Corpora read through `datasets`: Hub data sets, the built-ins there, and saved folders."""

import atexit
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any
from weakref import WeakSet

from tailwh.ingest.corpus.arrow import BATCH_ROWS, read_batches
from tailwh.ingest.corpus.hub_cache import Batches, HubCache
from tailwh.ingest.corpus.options import FIELD_OPTIONS, ReadOptions
from tailwh.ingest.corpus.records import Record, Source
from tailwh.ingest.corpus.streams import open_zstd
from tailwh.ingest.hashing import hash_file
from tailwh.warehouse.errors import Notices, TailwhError, first_line, unknown


@dataclass(frozen=True)
class Address:
    """An address says which data set to read, and which part of it."""

    path: str
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    file: str | None = None


BUILT_IN = {
    "pile-test": Address(
        "EleutherAI/pile_val_test",
        split="test",
        revision="05b327037e6301f256d8df32193756edc4c8e3bd",
        file="test.jsonl",
    ),
    "wikitext": Address(
        "Salesforce/wikitext",
        config="wikitext-2-raw-v1",
        split="test",
        revision="b08601e04326c79dfdd32d625aee71d232d685c3",
    ),
}
_ARTICLE_HEADING = re.compile(r" = ([^=].*) = \n")
_HUB_TIMEOUT_SECONDS = 10
_STREAMS: WeakSet[Any] = WeakSet()


@contextmanager
def _dataset_errors(label: str) -> Iterator[None]:
    try:
        yield
    except TailwhError:
        raise
    except Exception as error:  # `datasets` lets the errors of many libraries through
        cause = " ".join(str(error).split("\n")[:2]).strip() or type(error).__name__
        raise TailwhError(f"Cannot read {label}: {cause}") from error


def _hub_commit(address: Address, label: str) -> str | None:
    """Gives the data set's commit on the Hub, or None when offline."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        info = HfApi().dataset_info(
            address.path, revision=address.revision, timeout=_HUB_TIMEOUT_SECONDS
        )
    except OfflineModeIsEnabled:
        return None
    except Exception as error:
        raise TailwhError(
            f"Cannot get {label} from the Hugging Face Hub: {first_line(error)}\n"
            "Check the name, your connection and `hf auth login`. "
            "With HF_HUB_OFFLINE=1, what was read before is read again."
        ) from None
    return str(info.sha)


def _folder_id(folder: Path) -> list[tuple[str, str]]:
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [
        (name.as_posix(), hash_file(folder / name))
        for name in names
        if not any(part.startswith((".", "cache-")) for part in name.parts)
    ]


def _choose_split(splits: Any, split: str | None, label: str) -> Any:
    if split is None and len(splits) > 1:
        raise TailwhError(f"{label} has the splits {', '.join(splits)}. Choose one with --split.")
    if split is not None and split not in splits:
        raise unknown("split", split, splits)
    return splits[split or next(iter(splits))]


def _articles(rows: Iterable[Record]) -> Iterator[Record]:
    """WikiText has a row per line. A heading stands between blank lines, unlike a formula."""
    lines = chain((row["text"] or " \n" for _, row in rows), [" \n"])
    title, article, previous = None, list[str](), ""
    for line, following in pairwise(lines):
        heading = _ARTICLE_HEADING.fullmatch(line)
        if heading and not previous.strip() and not following.strip():
            if title is not None:
                yield title, {"title": title, "text": "".join(article)}
            title, article = heading[1], []
        article.append(line)
        previous = line
    if title is not None:
        yield title, {"title": title, "text": "".join(article)}


def _load(address: Address, label: str) -> Any:
    import datasets
    from fsspec.compression import register_compression

    register_compression("zstd", open_zstd, "zst", force=True)
    with _dataset_errors(label):
        splits = datasets.load_dataset(
            address.path,
            address.config,
            data_files={address.split: address.file} if address.file else None,
            revision=address.revision,
            streaming=True,
        )
    return _choose_split(splits, address.split, label)


def _stream(dataset: Any, label: str) -> Batches:
    with _dataset_errors(label):
        batches = dataset.with_format("arrow").iter(BATCH_ROWS)
        _STREAMS.add(batches)
        yield from batches


@atexit.register
def _close_streams() -> None:
    """A stream that is left open until Python has taken pyarrow apart complains as it closes."""
    for batches in list(_STREAMS):
        with suppress(ValueError):  # another thread is still in it
            batches.close()


def _rows_in(dataset: Any) -> int | None:
    described = (dataset.info.splits or {}).get(str(dataset.split))
    return int(described.num_examples) if described else None


def _address(spec: str, options: ReadOptions) -> Address:
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    path, revision = spec.removeprefix("hf:"), ""
    if not Path(path).is_dir():
        path, _, revision = path.partition("@")
    return Address(path, options.config, options.split, revision or None)


def open_dataset(spec: str, options: ReadOptions, notices: Notices) -> Source:
    address = _address(spec, options)
    content_id: Any = [address.path, address.config, address.split]
    if Path(address.path).is_dir():
        commit, content_id = None, _folder_id(Path(address.path))
        dataset = _load(replace(address, revision=None), spec)
        size, batches = _rows_in(dataset), partial(_stream, dataset, spec)
    else:
        cache, stream = HubCache(spec, [content_id, address.file], notices), None
        if commit := _hub_commit(address, spec):
            dataset = _load(replace(address, revision=commit), spec)
            size, stream = _rows_in(dataset), partial(_stream, dataset, spec)
            cache.remember(address.revision, commit, size)
        else:
            commit, size = cache.recall(address.revision)
        batches = partial(cache.batches, commit, stream)

    def records() -> Iterator[Record]:
        rows = read_batches(batches(), spec)
        return _articles(rows) if spec == "wikitext" else rows

    return Source(
        label=spec,
        stem=spec if spec in BUILT_IN else Path(address.path).name,
        content_id=[content_id, spec == "wikitext"],
        records=records,
        accepts=frozenset() if spec in BUILT_IN else FIELD_OPTIONS | {"config", "split"},
        size=None if spec == "wikitext" else size,
        revision=commit,
    )


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or all(
        (folder / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def open_saved_dataset(spec: str, options: ReadOptions) -> Source:
    import datasets

    folder, accepts = Path(spec).expanduser().resolve(), FIELD_OPTIONS
    with _dataset_errors(spec):
        dataset = datasets.load_from_disk(str(folder))
    if isinstance(dataset, dict):
        dataset, accepts = _choose_split(dataset, options.split, spec), accepts | {"split"}
    return Source(
        label=spec,
        stem=folder.name,
        content_id=_folder_id(folder),
        records=lambda: read_batches(dataset.with_format("arrow").iter(BATCH_ROWS), spec),
        accepts=accepts,
        size=len(dataset),
    )
