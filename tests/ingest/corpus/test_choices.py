"""Records with choices, in the layouts in which the common benchmarks are published."""

import csv
import json
import re
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT

from tailwh.ingest.corpus.options import PromptOptions, ReadOptions
from tailwh.ingest.corpus.sources import open_corpus
from tailwh.warehouse.errors import TailwhError

TEXTS = ["red", "green", "blue"]


def read(corpus, **options):
    return list(open_corpus(corpus, ReadOptions(**options), lambda _: None))


def right(documents):
    return [document.choice.choice_text for document in documents if document.choice.is_right]


def saved(records, path):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
    else:
        path.write_text(json.dumps(records))
    return path


LISTED = [{"text": text, "label": label} for text, label in zip(TEXTS, "ABC", strict=True)]
LAYOUTS = {
    "letters": ({"c": {"text": TEXTS, "label": ["A", "B", "C"]}, "a": "B"}, "c"),
    "labels from 1": ({"c": {"text": TEXTS, "label": ["1", "2", "3"]}, "a": "2"}, "c"),
    "a number": ({"c": TEXTS, "a": 1}, "c"),
    "a number as text": ({"c": TEXTS, "a": "1"}, "c"),
    "the text": ({"c": TEXTS, "a": "green"}, "c"),
    "a list of texts": ({"c": TEXTS, "a": ["green"]}, "c"),
    "flags": ({"c": TEXTS, "a": [0, 1, 0]}, "c"),
    "columns": ({"x": "red", "y": "green", "z": "blue", "a": "(b)"}, ["x", "y", "z"]),
    "a text for each letter": ({"c": dict(zip("ABC", TEXTS, strict=True)), "a": "B"}, "c"),
}


@pytest.mark.parametrize("kind", ["json", "parquet", "csv"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_documents(layout, kind, tmp_path):
    record, fields = LAYOUTS[layout]
    path = saved([{"question": "Grass is", **record}], tmp_path / f"questions.{kind}")
    documents = read(path, choices_field=fields, answer_field="a")
    assert [(d.prompt, d.text) for d in documents] == [("Grass is", f" {t}") for t in TEXTS]
    assert [json.loads(d.meta)["choice"] for d in documents] == [0, 1, 2]
    assert right(documents) == ["green"]


@pytest.mark.parametrize(
    ("record", "field", "answer"),
    [
        ({"q": {"choices": LISTED}, "a": "B"}, "q.choices", "a"),
        ({"q": {"choices": LISTED}, "a": "B"}, "q.choices.*.text", "a"),
        ({"c": {"text": TEXTS, "label": ["1", "2", "3"]}, "a": "2"}, "c.text", "a"),
        ({"c": {"choices": TEXTS, "labels": [0, 1, 0]}}, "c.choices", "c.labels"),
        ({"c": {"choices": TEXTS, "labels": [0, 1, 0]}}, "c.choices", None),
        ({"c": {"choices": TEXTS[:2], "labels": [0, 1]}}, "c", None),
        ({"c": {"choices": TEXTS[:2], "labels": [0, 1]}}, "c.choices", "c.labels"),
        ({"c": {"red": 0, "green": 1}}, "c", None),
        ({"c": str(np.array(TEXTS)), "a": "[0 1 0]"}, "c", "a"),
        ({"Correct Answers": "green", "Incorrect Answers": "red; blue"}, None, "Correct Answers"),
    ],
)
def test_nested_and_printed_layouts(record, field, answer):
    documents = read([record], choices_field=field or list(record), answer_field=answer)
    assert right(documents) == ["green"]
    assert {document.text for document in documents} <= set(TEXTS)


def test_labels_from_1_are_read_as_labels_wherever_the_list_is_named():
    listed = [{"text": text, "label": str(n + 1)} for n, text in enumerate(TEXTS)]
    for field in ("q.choices", "q.choices.*.text"):
        documents = read(
            [{"q": {"choices": listed}, "a": "2"}], choices_field=field, answer_field="a"
        )
        assert right(documents) == ["green"]


def test_a_table_without_a_header_and_answers_in_a_file_of_their_own(tmp_path):
    (table := tmp_path / "test.csv").write_text('"Is |x| = |-x|, always?",yes,no,A\nAnd 1?,0,1,B\n')
    options = {"choices_field": ["column_2", "column_3"], "prompt_field": "column_1"}
    with pytest.raises(TailwhError, match="--header-row 0"):
        read(table, answer_field="column_4", **options)
    assert right(read(table, answer_field="column_4", header_row=0, **options)) == ["yes", "1"]
    (labels := tmp_path / "labels.lst").write_text("2\n1\n")
    options |= {"header_row": 0, "answer_file": labels}
    assert right(read(table, answer_as="number-from-1", **options)) == ["no", "0"]
    with pytest.raises(TailwhError, match=r"line 1, .*lst: the right answer '2' matches none"):
        read(table, **options)
    labels.write_text("0\n")
    with pytest.raises(TailwhError, match="has 1 lines, but the corpus has more"):
        read(table, **options)


@pytest.mark.parametrize(
    ("choices", "answer", "usual", "meant"),
    [(["1", "0", "2"], 0, 2, "1"), (["B", "A", "O"], "A", "C", "B"), (["1", "0"], "0", "red", "0")],
)
def test_the_other_records_settle_a_doubt_and_without_them_it_is_refused(
    choices, answer, usual, meant
):
    records = [{"c": choices, "a": answer}, {"c": TEXTS, "a": usual}]
    assert right(read(records, choices_field="c", answer_field="a"))[0] == meant
    with pytest.raises(TailwhError, match=r"Item 0 .* ambiguous.*\n.*--answer-as"):
        read(records[:1], choices_field="c", answer_field="a")


@pytest.mark.parametrize(
    ("usual", "answer"),
    [(0, 3), (0, -1), (0, None), ("0", ""), ("A", "D"), ("red", "1"), ("red", "pink"), (0, 7)],
)
def test_an_answer_that_matches_no_choice_names_its_record(usual, answer):
    records = [{"c": TEXTS, "a": usual}] * 3 + [{"c": ["5", "6", "7"], "a": answer}]
    with pytest.raises(TailwhError, match=r"Item 3 .* matches none of its 3 choices"):
        open_corpus(records, ReadOptions(choices_field="c", answer_field="a"), print)


@pytest.mark.parametrize(
    ("prompt", "choice", "stored"),
    [
        ("Q:", "a", ("Q:", " a\n")),
        ("Q:", " a", ("Q:", " a\n")),
        ("Q:\n", "a", ("Q:\n", "a\n")),
        ("Q: ", "7", ("Q:", " 7\n")),
    ],
)
def test_one_space_goes_before_a_choice(prompt, choice, stored):
    (document,) = read([{"prompt": prompt, "c": [choice]}], choices_field="c", choice_end=r"\n")
    assert (document.prompt, document.text) == stored


def test_templates_write_the_prompt_and_the_choices(tmp_path):
    records = [{"the question": "Grass is", "c": TEXTS, "text": "so"}]
    typed = r"{{ record['the question'] }}\nA. {{ c[0] }}\nAnswer:"
    (file := tmp_path / "prompt.jinja").write_text(typed.replace(r"\n", "\n") + "\n")
    corpora = [
        open_corpus(records, kind(prompt_template=template, **options), print)
        for template in (typed, file)
        for kind, options in (
            (ReadOptions, {"choices_field": "c", "choice_template": "{{ letter }}"}),
            (PromptOptions, {}),
        )
    ]
    assert [corpus.id for corpus in corpora[:2]] == [corpus.id for corpus in corpora[2:]]
    assert {d.prompt for corpus in corpora for d in corpus} == {"Grass is\nA. red\nAnswer:"}
    assert [d.text for corpus in corpora[:2] for d in corpus] == [" A", " B", " C", "so"]


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ qestion }}", "'qestion' is undefined"),
        ("{question}", r"writes \{question\} as \{\{question\}\}"),
        ("{% if %}", "no Jinja template"),
        ("missing.jinja", "Cannot read"),
        ("{{ question.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_broken_template_is_refused(template, said):
    with pytest.raises(TailwhError, match=said):
        read([{"question": "Q", "c": TEXTS}], choices_field="c", prompt_template=template)


def test_choices_that_are_records_are_read_by_the_path_that_the_error_names():
    records = [{"prompt": "A colour?", "c": [{"id": 7, "body": "red"}, {"id": 8, "body": "dog"}]}]
    with pytest.raises(TailwhError, match=r"--choices-field 'c\.\*\.body'\.$"):
        read(records, choices_field="c")
    assert [d.text for d in read(records, choices_field="c.*.body")] == [" red", " dog"]


def test_choices_after_a_conversation_are_the_assistants_replies():
    asked = [{"role": "user", "content": "A colour?"}]
    documents = read([{"prompt": asked, "c": TEXTS}], choices_field="c")
    assert [d.messages for d in documents] == [
        [*asked, {"role": "assistant", "content": text}] for text in TEXTS
    ]


def test_the_manuals_recipe_for_hellaswag_gives_the_texts_of_lm_eval():
    recipe = re.search(r"clean=.*?(?=```)", (ROOT / "docs/choices.md").read_text(), re.DOTALL)[0]
    script = "tailwh() { printf '%s\\0' \"$@\"; }\n" + recipe
    words = subprocess.check_output(["bash", "-c", script], text=True).split("\0")
    record = {"activity_label": "Home", "ctx_a": "[header] How to mop [title] Fill a pail."}
    record |= {"ctx_b": "you", "endings": ["[substeps] Wring it.", "wring it."], "label": 1}
    documents = read(
        [record],
        choices_field="endings",
        answer_field="label",
        prompt_template=words[words.index("--prompt-template") + 1],
        choice_template=words[words.index("--choice-template") + 1],
    )
    assert [document.text for document in documents] == ["  Wring it.", " wring it."]
    assert documents[0].prompt == "Home: How to mop. Fill a pail. You"
