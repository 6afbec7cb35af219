"""Files that have two readings, or that strain a reader."""

import csv
import io
import json
import os

import datasets
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwh import TailwhError
from tailwh.ingest.corpus.options import ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.ingest.corpus.streams import zstd


@pytest.fixture
def read(tmp_path):
    def documents(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(open_corpus(tmp_path / name, ReadOptions(**options), documents.notices.append))

    documents.notices = []
    return documents


def workbook(**sheets):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(sink)
    return sink.getvalue()


def long_window(data):
    """As `zstd --long=31` packs a pipe: the frame asks for a window of 2 GiB."""
    compressor = zstd.ZstdCompressor()
    frame = bytearray(compressor.compress(data) + compressor.flush())
    frame[5] = (31 - 10) << 3
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(bytes(frame))
    return bytes(frame)


SPLIT_QUOTE = 'id\ttext\n1\t"Stop\n2\tright\n3\tthere"\n4\the\n5\tsaid\n'
TYPES = "id,type,body\n1,text,Hello world\n2,text,Second doc\n3,image,Third\n"
TWO = [["id", "text"], [1, "né"], [2, "b, c"]]

READ = {
    "a bar in one column": (
        ("a.csv", "text\nfirst\nsecond\nI saw it | text\nthird | x\n", {}),
        ["first", "second", "I saw it | text", "third | x"],
    ),
    "semicolons in one column": (("a.csv", "text\na;text\nb;c\n", {}), ["a;text", "b;c"]),
    "a row that says text": (("a.csv", "text\na\ntext\nb\n", {}), ["a", "text", "b"]),
    "the field that was meant": (
        ("a.csv", TYPES, {"text_field": "body"}),
        ["Hello world", "Second doc", "Third"],
    ),
    "raw quotes": (
        ("a.tsv", SPLIT_QUOTE, {"quoting": "none"}),
        ['"Stop', "right", 'there"', "he", "said"],
    ),
    "a quoted line break": (
        ("a.tsv", SPLIT_QUOTE, {"quoting": "csv"}),
        ["Stop\n2\tright\n3\tthere", "he", "said"],
    ),
    "a header further down": (
        ("a.csv", "a,b\nid,text\n1,x\n", {"header_row": 2}),
        ["x"],
    ),
    "another delimiter": (("a.csv", "id:text\n1:a,b\n", {"delimiter": ":"}), ["a,b"]),
    "a workbook": (("a.xlsx", workbook(data=TWO), {}), ["né", "b, c"]),
    "a workbook with notes": (
        ("a.xlsx", workbook(notes=[["About"]], data=[["Stimuli"], [], *TWO]), {}),
        ["né", "b, c"],
    ),
    "a sheet by name": (("a.xlsx", workbook(a=TWO, b=TWO[:2]), {"sheet": "b"}), ["né"]),
    "Excel's Unicode text": (
        ("a.txt", 'id\tbody\r\n1\tné\r\n2\t"b, c"\r\n'.encode("utf-16"), {"text_field": "body"}),
        ["né", "b, c"],
    ),
    "a long zstd window": (("a.jsonl.zst", long_window(b'{"text": "a"}\n'), {}), ["a"]),
}
REFUSED = {
    "a row is no header": (("a.csv", TYPES, {}), "no field 'text'. Fields found: 'id', 'type'"),
    "nor without numbers": (("a.csv", "type,body\ntext,Hi\nimage,x\n", {}), "'type', 'body'"),
    "nor in a workbook": (
        ("a.xlsx", workbook(a=[line.split(",") for line in TYPES.splitlines()]), {}),
        "no field 'text'",
    ),
    "a quotation over rows": (("a.tsv", SPLIT_QUOTE, {}), "line 2 .*\n.*--quoting none"),
    "the same among words": (
        ("a.csv", 'word\n"Stop\nthere"\n', {"word_field": "word"}),
        "line 2.*--quoting none",
    ),
    "two sheets": (("a.xlsx", workbook(a=TWO, b=TWO), {}), "'a', 'b'. Choose one with --sheet"),
    "no workbook": (("a.xlsx", "text\na\n", {}), "as a workbook"),
    "a spoilt cell": (("a.xlsx", workbook(a=[["text"], ["#NAME?"]]), {}), "row 2.*#NAME"),
}


@pytest.mark.parametrize("case", READ)
def test_the_plain_reading_is_taken(case, read):
    (name, content, options), texts = READ[case]
    assert [document.text for document in read(name, content, **options)] == texts


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_table_says_what_to_pass(case, read):
    (name, content, options), message = REFUSED[case]
    with pytest.raises(TailwhError, match=message):
        read(name, content, **options)


def test_quotes_that_join_the_rows_of_a_csv_get_a_notice(read):
    read("a.csv", SPLIT_QUOTE.replace("\t", ","))
    assert "--quoting none" in read.notices[0]


@pytest.mark.parametrize(
    ("meta", "flags", "message"),
    [
        ("[" * 600 + "]" * 600, [], "line 1 is nested more than 500"),
        ('{"a":' * 5000 + "1" + "}" * 5000, [], "line 1 is nested more than 500"),
        ("7" * 5000, [], "line 1 holds a number of thousands of digits"),
        ("1", ["--encoding", "rot13"], "Unknown encoding"),
        ("1", ["--encoding", "base64"], "Unknown encoding"),
    ],
    ids=range(5),
)
def test_a_refusal_is_short_and_leaves_no_run(meta, flags, message, cli, small, tmp_path):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "a", "m": {meta}}}\n')
    cli("ingest", "--model", small, "--corpus", "a.jsonl", *flags).refused(message)
    assert cli("runs", "--format", "json").rows() == []


def test_a_files_name_need_not_be_utf_8(cli, wh, small, tmp_path):
    name = os.fsdecode(b"caf\xe9.txt")
    (tmp_path / "in").mkdir()
    for path in (name, f"in/{name}", "in/z.txt"):
        (tmp_path / path).write_text("the name")
    for corpus in (name, "in"):
        assert not cli("ingest", "--model", small, "--corpus", corpus).status
    assert [run["corpus"] for run in cli("runs", "--format", "json").rows()] == [
        "caf\\xe9.txt",
        "in",
    ]
    files = wh.sql("SELECT meta ->> 'file' FROM documents ORDER BY run, doc").to_series()
    assert files.to_list() == [None, "caf\\xe9.txt", "z.txt"]


def test_a_data_set_of_zstd_files(tmp_path):
    (tmp_path / "train.jsonl.zst").write_bytes(long_window(b'{"text": "a"}\n{"text": "b"}\n'))
    assert [d.text for d in open_corpus(f"hf:{tmp_path}", ReadOptions(), print)] == ["a", "b"]


CALL = {"function": {"name": "add", "arguments": {"a": 1}}}
MESSAGES = [
    [{"role": "user", "content": 'né, "a"\nb'}, {"role": "assistant", "content": "c"}],
    [{"role": "assistant", "content": "", "tool_calls": [CALL]}],
]
KINDS = {
    "messages": ([{"n": "x", "messages": m} for m in MESSAGES], {}, MESSAGES),
    "ids": ([{"n": "x", "a": [3, 1]}, {"n": "x", "a": [0]}], {"ids_field": "a"}, [[3, 1], [0]]),
    "text": (
        [{"n": "x", "g": g, "w": w} for g, w in ["aA", "a,", 'b"']],
        {"word_field": "w", "group_field": "g"},
        ["A ,", '"'],
    ),
}


def cells(records):
    rows = ([v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in records)
    return [list(records[0]), *rows]


def as_source(form, records, folder):
    path = folder / f"train.{form.removeprefix('hf ')}"
    match form.removeprefix("hf "):
        case "list":
            return records
        case "pandas":
            return pa.Table.from_pylist(records).to_pandas()
        case "polars":
            return pl.DataFrame(records)
        case "dataset":
            return datasets.Dataset.from_list(records)
        case "saved":
            datasets.Dataset.from_list(records).save_to_disk(path)
        case "jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        case "json":
            path.write_text(json.dumps(records, indent=1))
        case "parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        case "xlsx":
            path.write_bytes(workbook(a=cells(records)))
        case "csv" | "tsv":
            with path.open("w", newline="") as file:
                csv.writer(file, "excel" if form == "csv" else "excel-tab").writerows(
                    cells(records)
                )
    return f"hf:{folder}" if form.startswith("hf ") else path


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "form",
    [
        *("list", "pandas", "polars", "dataset", "saved", "hf parquet", "hf jsonl"),
        *("jsonl", "json", "parquet", "xlsx", "csv", "tsv"),
    ],
)
def test_conversations_ids_and_words_come_from_every_source(form, kind, tmp_path):
    records, options, expected = KINDS[kind]
    found = list(open_corpus(as_source(form, records, tmp_path), ReadOptions(**options), print))
    values = [getattr(document, kind) for document in found]
    assert [value.tolist() if kind == "ids" else value for value in values] == expected
    assert {json.loads(document.meta)["n"] for document in found} == {"x"}


def test_a_message_with_no_content_gets_a_notice_unless_it_calls_a_tool(read):
    messages = [{"role": "assistant", "content": None, "tool_calls": [CALL]}, {"role": "user"}]
    (document,) = read("a.jsonl", json.dumps({"messages": messages}))
    assert [message["content"] for message in document.messages] == ["", ""]
    assert "message 1 has no content" in read.notices[0]
