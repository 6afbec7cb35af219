"""Stretches of documents with all that the viewer shows of each token, read in one query."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tailwh.output.tables import Table
from tailwh.report.charts import Row
from tailwh.service import Service
from tailwh.warehouse.sql.quoting import literal
from tailwh.warehouse.sql.session import Session


class Wanted(NamedTuple):
    """The tokens of a document from one position to another, and a run to set beside them."""

    run: str
    doc: int
    first: int
    last: int
    against: str | None = None


@dataclass
class Side:
    """One run's document and tokens."""

    run: str
    document: Row
    tokens: list[Row]


@dataclass
class Passage:
    """One side, or two of the same text."""

    sides: list[Side]

    @property
    def is_aligned(self) -> bool:
        """Whether there are two with the same tokens."""
        keys = [[(t["pos"], t["token_id"]) for t in side.tokens] for side in self.sides]
        return len(keys) == 2 and keys[0] == keys[1]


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
            f"SELECT run, doc, text, prompt, tokens FROM documents "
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
                SELECT run, doc, pos,
                    list({{token: token, prob: exp(logprob)}} ORDER BY place) AS guesses
                FROM (
                    SELECT run, doc, pos, unnest(top_ids) AS token_id,
                        generate_subscripts(top_ids, 1) AS place,
                        unnest(logprobs[:len(top_ids)]) AS logprob
                    FROM levels
                ) LEFT JOIN (SELECT DISTINCT run, token_id, token FROM _vocabulary)
                    USING (run, token_id)
                GROUP BY ALL
            )
            SELECT run, doc, pos, token_id, token, turn, byte_start, byte_end, gold_prob,
                -gold_logprob AS surprisal, gold_rank AS rank, entropy, gold_mass_above,
                gold_typical_mass, top1_mass, logprob_sd, simpson, logprobs, counts,
                coalesce(guesses, if(top1_id IS NULL, [], [{{token: top1_token, prob: top1_mass}}]))
                    AS guesses
            FROM picked LEFT JOIN levels USING (run, doc, pos)
            LEFT JOIN guessed USING (run, doc, pos)
            ORDER BY pos""")
        tokens = defaultdict(list)
        for row in found:
            tokens[row["run"], row["doc"]].append(row)
        return tokens

    def _add_kl(self, passages: list[Passage]) -> None:
        """Of a pair in both directions, that with the first run as the model."""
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
                place = ours["doc"], ours["pos"]
                kl = known.get((a.run, b.run, *place), known.get((b.run, a.run, *place)))
                gap = ours["surprisal"] - theirs["surprisal"]
                difference = 0 if ours["surprisal"] == theirs["surprisal"] else gap
                for token in (ours, theirs):
                    token |= {"kl": kl, "difference": difference}

    def read(self, wanted: list[Wanted]) -> list[Passage]:
        """The second run gets the tokens that overlap the first one's bytes."""
        named = [(run, w.doc) for w in wanted for run in (w.run, w.against) if run]
        documents = self.documents(named)
        own = self._tokens(
            {f"{_in(w.run, w.doc)} AND (pos BETWEEN {w.first} AND {w.last})" for w in wanted}
        )
        passages, spans = [], {}
        for number, w in enumerate(wanted):
            tokens = [dict(t) for t in own[w.run, w.doc] if w.first <= t["pos"] <= w.last]
            passages.append(Passage([Side(w.run, documents[w.run, w.doc], tokens)]))
            if w.against and tokens:
                spans[number] = w.against, w.doc, tokens[0]["byte_start"], tokens[-1]["byte_end"]
        conditions = {
            f"{_in(run, doc)} AND (byte_end >= {low} AND byte_start <= {high})"
            for run, doc, low, high in spans.values()
        }
        others = self._tokens(conditions) if conditions else {}
        for number, (run, doc, low, high) in spans.items():
            ours = passages[number].sides[0].tokens
            near = [
                dict(t)
                for t in others[run, doc]
                if low <= t["byte_end"] and t["byte_start"] <= high
            ]
            same = [t for t in near if ours[0]["pos"] <= t["pos"] <= ours[-1]["pos"]]
            is_same = [t["token_id"] for t in same] == [t["token_id"] for t in ours[: len(same)]]
            if same and is_same:
                del ours[len(same) :]  # the other run may stop sooner
            overlapping = [t for t in near if low < t["byte_end"] and t["byte_start"] < high]
            tokens = same if same and is_same else overlapping
            passages[number].sides.append(Side(run, documents[run, doc], tokens))
        self._add_kl(passages)
        return passages
