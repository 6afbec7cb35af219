"""Reads stretches of documents, with all that the viewer shows of each token."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tailwh.output.tables import Table
from tailwh.report.charts import Row
from tailwh.service import Service
from tailwh.warehouse.relations import Manifest
from tailwh.warehouse.sql.quoting import literal
from tailwh.warehouse.sql.session import Session

_BROKEN = "\N{REPLACEMENT CHARACTER}"  # stored in place of a part of a character


class Wanted(NamedTuple):
    """Names the positions of a document to read, and any run to set beside them."""

    run: str
    doc: int
    first: int
    last: int
    against: str | None = None


@dataclass
class Side:
    """Holds one run's document, and some of its tokens."""

    run: str
    manifest: Manifest
    document: Row
    tokens: list[Row]


@dataclass
class Passage:
    """Holds one run's side of a text, or the sides of two runs."""

    sides: list[Side]
    is_aligned: bool = False  # whether there are two sides with the same tokens


def have_same_tokens(ours: Row, theirs: Row) -> bool:
    """Tells whether two documents score the same ids, whatever prompts or questions come first."""
    return ours["tokens_id"] is not None and ours["tokens_id"] == theirs["tokens_id"]


def shift(ours: Row, theirs: Row) -> int:
    """Returns how many bytes later a text begins in their document, as after another prompt."""
    return int(theirs["lead_bytes"] - ours["lead_bytes"])


def _spelt(text: str | None, token_id: int, data: bytes | None) -> str:
    """Writes a part of a character as bytes. Where those are not known, the id tells it apart."""
    if text is None:
        return f"(id {token_id})"
    if _BROKEN not in text:
        return text
    return data.decode(errors="backslashreplace") if data else f"{text} (id {token_id})"


def _spell(side: Side) -> None:
    """Gives every token and guess a readable text. The document has the real tokens' bytes."""
    data, known = side.document["text"].encode(), {}
    for token in side.tokens:
        own = data[token["byte_start"] : token["byte_end"]]
        if own.decode(errors="replace") == token["token"]:
            known[token["token_id"]] = own
    guesses = (guess for token in side.tokens for guess in token["guesses"])
    known |= {guess["id"]: guess["bytes"] for guess in guesses if guess["bytes"]}
    for token in side.tokens:
        token["token"] = _spelt(token["token"], token["token_id"], known.get(token["token_id"]))
        token["guesses"] = [
            guess | {"token": _spelt(guess["token"], guess["id"], known.get(guess["id"]))}
            for guess in token["guesses"]
        ]


def _by_position(ours: Side, theirs: Side) -> Passage:
    """Keeps the tokens that both runs scored, since one may stop sooner."""
    found = {token["pos"]: token for token in theirs.tokens}
    if not (shared := [token for token in ours.tokens if token["pos"] in found]):
        return Passage([ours])
    ours.tokens, theirs.tokens = shared, [dict(found[token["pos"]]) for token in shared]
    return Passage([ours, theirs], is_aligned=True)


def _by_bytes(ours: Side, theirs: Side) -> Passage:
    """Gives the second run the tokens of the same bytes. They align if both cut those alike."""
    moved = shift(ours.document, theirs.document)
    low, high = ours.tokens[0]["byte_start"] + moved, ours.tokens[-1]["byte_end"] + moved
    places = {
        (t["byte_start"] - moved, t["byte_end"] - moved, t["token_id"]): t for t in theirs.tokens
    }
    matches = [
        (t, places.get((t["byte_start"], t["byte_end"], t["token_id"]))) for t in ours.tokens
    ]
    inside = [t for t in theirs.tokens if low < t["byte_end"] and t["byte_start"] < high]
    matched = {match["pos"] for _, match in matches if match}
    if matched and all(token["pos"] in matched for token in inside):
        ours.tokens = [token for token, match in matches if match]
        theirs.tokens = [dict(match) for _, match in matches if match]
        return Passage([ours, theirs], is_aligned=True)
    theirs.tokens = [dict(token) for token in inside]
    return Passage([ours, theirs])


def _side_by_side(ours: Side, theirs: Side) -> Passage:
    if have_same_tokens(ours.document, theirs.document):
        return _by_position(ours, theirs)
    return _by_bytes(ours, theirs)


def _near(ours: Side, theirs: Row) -> str:
    """Returns a condition for the tokens of their document that may stand beside ours."""
    first, last = ours.tokens[0], ours.tokens[-1]
    if have_same_tokens(ours.document, theirs):
        return f"pos BETWEEN {first['pos']} AND {last['pos']}"
    moved = shift(ours.document, theirs)
    return f"byte_end >= {first['byte_start'] + moved} AND byte_start <= {last['byte_end'] + moved}"


def _any_of(conditions: set[str]) -> str:
    return "(" + " OR ".join(f"({condition})" for condition in sorted(conditions)) + ")"


def _in(run: str, doc: int) -> str:
    return f"run = {literal(run)} AND doc = {int(doc)}"


class Reader:
    """Reads passages from one session."""

    def __init__(self, service: Service, session: Session) -> None:
        self._service, self._session = service, session

    def _rows(self, sql: str) -> list[Row]:
        return self._service.execute(self._session, sql, Table.fetch, uses_spectra=False).records()

    def documents(self, wanted: list[tuple[str, int]]) -> dict[tuple[str, int], Row]:
        found = self._rows(
            "SELECT run, doc, text, prompt, tokens, lead_bytes, content_id, tokens_id "
            "FROM _documents "
            f"WHERE {_any_of({_in(*one) for one in wanted})}"
        )
        return {(row["run"], row["doc"]): row for row in found}

    def _tokens(self, conditions: set[str]) -> dict[tuple[str, int], list[Row]]:
        """Without spectra, a token's only guess is the top one."""
        runs = _any_of({condition.rpartition(" AND (")[0] for condition in conditions})
        found = self._rows(f"""
            WITH picked AS MATERIALIZED (FROM tokens WHERE {runs} AND {_any_of(conditions)}),
            levels AS MATERIALIZED (
                SELECT run, doc, pos, logprobs, counts, top_ids
                FROM _spectra SEMI JOIN picked USING (run, doc, pos) WHERE {runs}
            ),
            guessed AS (
                SELECT run, doc, pos, list(
                    {{id: token_id, token: token, bytes: bytes, prob: exp(logprob)}} ORDER BY place
                ) AS guesses
                FROM (
                    SELECT run, doc, pos, unnest(top_ids) AS token_id,
                        generate_subscripts(top_ids, 1) AS place,
                        unnest(logprobs[:len(top_ids)]) AS logprob
                    FROM levels
                ) LEFT JOIN (
                    SELECT run, token_id, min(token) AS token, min(bytes) AS bytes
                    FROM _vocabulary GROUP BY ALL
                ) USING (run, token_id)
                GROUP BY ALL
            )
            SELECT run, doc, pos, token_id, token, turn, byte_start, byte_end, gold_prob,
                -gold_logprob AS surprisal, gold_rank AS rank, entropy, gold_mass_above,
                gold_typical_mass, top1_mass, logprob_sd, simpson, logprobs, counts,
                coalesce(guesses, if(top1_id IS NULL, [], [
                    {{id: top1_id, token: top1_token, bytes: NULL, prob: top1_mass}}
                ])) AS guesses
            FROM picked LEFT JOIN levels USING (run, doc, pos)
            LEFT JOIN guessed USING (run, doc, pos)
            ORDER BY pos""")
        tokens = defaultdict(list)
        for row in found:
            tokens[row["run"], row["doc"]].append(row)
        return tokens

    def _add_kl(self, passages: list[Passage]) -> None:
        """If each run is the other's oracle, the KL is that with the first run as the model."""
        aligned = [passage.sides for passage in passages if passage.is_aligned]
        conditions = {
            f"{_in(ours.run, ours.document['doc'])} AND oracle_run = {literal(theirs.run)} "
            f"AND pos BETWEEN {ours.tokens[0]['pos']} AND {ours.tokens[-1]['pos']}"
            for sides in aligned
            for ours, theirs in (sides, sides[::-1])
            if ours.tokens
        }
        sql = f"SELECT run, oracle_run, doc, pos, kl FROM pairs WHERE {_any_of(conditions)}"
        known = (
            {tuple(row.values())[:4]: row["kl"] for row in self._rows(sql)} if conditions else {}
        )
        for a, b in aligned:
            for ours, theirs in zip(a.tokens, b.tokens, strict=True):
                backwards = known.get((b.run, a.run, theirs["doc"], theirs["pos"]))
                kl = known.get((a.run, b.run, ours["doc"], ours["pos"]), backwards)
                gap = ours["surprisal"] - theirs["surprisal"]
                difference = 0 if ours["surprisal"] == theirs["surprisal"] else gap
                for token in (ours, theirs):
                    token |= {"kl": kl, "difference": difference}

    def read(self, wanted: list[Wanted]) -> list[Passage]:
        """Reads all the passages in a few queries, with a second run's side where one is named."""
        named = [(run, w.doc) for w in wanted for run in (w.run, w.against) if run]
        documents = self.documents(named)
        # A second run is left out of a passage whose document it lacks.
        wanted = [
            w if (w.against, w.doc) in documents else w._replace(against=None) for w in wanted
        ]
        own = self._tokens(
            {f"{_in(w.run, w.doc)} AND (pos BETWEEN {w.first} AND {w.last})" for w in wanted}
        )

        def side(run: str, doc: int, tokens: list[Row]) -> Side:
            manifest = self._session.inventory.runs[run].manifest
            return Side(run, manifest, documents[run, doc], tokens)

        firsts, conditions = [], set()
        for w in wanted:
            tokens = [dict(t) for t in own[w.run, w.doc] if w.first <= t["pos"] <= w.last]
            firsts.append(side(w.run, w.doc, tokens))
            if w.against and tokens:
                near = _near(firsts[-1], documents[w.against, w.doc])
                conditions.add(f"{_in(w.against, w.doc)} AND ({near})")
        others = self._tokens(conditions) if conditions else {}
        passages = [
            _side_by_side(first, side(w.against, w.doc, others[w.against, w.doc]))
            if w.against and first.tokens
            else Passage([first])
            for w, first in zip(wanted, firsts, strict=True)
        ]
        self._add_kl(passages)
        for passage in passages:
            for one in passage.sides:
                _spell(one)
        return passages
