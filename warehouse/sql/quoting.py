"""Values and names as SQL, and the names that a piece of SQL may mean."""

import json
import re
from typing import Any


def literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool | int):
        return str(value)
    if isinstance(value, float):
        return f"'{value!r}'::DOUBLE"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    text = json.dumps(value) if isinstance(value, dict) else str(value)
    text = text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def words(sql: str) -> set[str]:
    """This searches, not parses: a name may stand in a string, as in query_table('tokens')."""
    return set(re.findall(r"\w+", sql.lower()))
