"""Cuts the study's texts into passages to score.

usage: python benchmarks/study_texts.py ARTICLES.jsonl BOOK.txt FOLDER
"""

import json
import sys
from pathlib import Path

PASSAGE = 2000  # characters


def passage(paragraphs: list[str]) -> str:
    return "\n".join(paragraphs)[:PASSAGE].rpartition(" ")[0]


def articles(path: Path) -> list[list[str]]:
    texts = (json.loads(line)["text"] for line in path.read_text().splitlines())
    return [[line.strip() for line in text.splitlines() if line.strip()] for text in texts]


def sections(path: Path) -> list[list[str]]:
    """Of a Project Gutenberg book, without its front matter and licence."""
    body = path.read_text("utf-8-sig").split("***")[2]
    found: list[list[str]] = [[]]
    for paragraph in filter(str.strip, body.split("\n\n")):
        if sum(map(len, found[-1])) > PASSAGE:
            found.append([])
        found[-1].append(" ".join(paragraph.split()))
    return found[1:]


def write(path: Path, texts: list[str]) -> None:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


if __name__ == "__main__":
    first, second, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    wiki, book = articles(first), sections(second)
    write(folder / "wiki.jsonl", list(map(passage, wiki)))
    write(folder / "book.jsonl", list(map(passage, book[:40])))
