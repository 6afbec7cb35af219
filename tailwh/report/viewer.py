"""Shows a document token by token, in the terminal or as a page, for one run or two."""

from bisect import bisect_right
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tailwh.output import screen
from tailwh.output.tables import Table, cell_text
from tailwh.output.terminal import notice
from tailwh.report import cuts
from tailwh.report.charts import Row
from tailwh.report.pages import Page, render_page
from tailwh.report.passage import Passage, Reader, Wanted, have_same_tokens, shift
from tailwh.report.pieces import for_page, note, pieces, split_characters
from tailwh.report.shades import CUT_COLOUR, SHADINGS, fitted
from tailwh.service import Service
from tailwh.warehouse.errors import TailwhError, unknown
from tailwh.warehouse.sql.quoting import literal

_LISTED, _THEIR_GUESSES = 5, 3
_PAGE_SPAN, _TERMINAL_SPAN = 4000, 120  # tokens; the second where a position is asked for
_PAGE_CONTEXT, _TERMINAL_CONTEXT = 20_000, 200  # characters


@dataclass(frozen=True)
class Asked:
    """Holds the arguments of `tailwh show`."""

    run: str
    doc: int
    against: str | None = None
    at: int | None = None
    span: int | None = None
    by: str | None = None
    cut: str | None = None
    temperature: float | None = None


def _guesses(token: Row, count: int | None) -> str:
    leading = token["guesses"][:count]
    return ", ".join(f"“{cell_text(one['token'])}” {one['prob']:.2g}" for one in leading)


class View:
    """Shows a document with its tokens coloured by one figure."""

    def __init__(self, service: Service, asked: Asked) -> None:
        if asked.by is not None and asked.by not in SHADINGS:
            raise unknown("colouring", asked.by, SHADINGS)
        if asked.temperature is not None and not asked.cut:
            raise TailwhError("--temperature is for a rule. Add one, such as --cut top_p=0.9.")
        if asked.by in ("kl", "difference") and not asked.against:
            raise TailwhError(f"--by {asked.by} compares two runs. Name the other with --against.")
        if asked.span is not None and asked.span < 1:
            raise TailwhError(f"--span must be a whole number from 1 up, not {asked.span}.")
        self._service, self._asked = service, asked
        self._cut = cuts.parse_cut(asked.cut, asked.temperature) if asked.cut else None
        runs = [asked.run, *filter(None, [asked.against])]
        self._session = service.session(runs)
        self._session.inventory.require_runs(runs)
        self._reader = Reader(service, self._session)
        self._documents = self._require_documents(runs)
        self._tokens = int(self._documents[0]["tokens"])

    def _require_documents(self, runs: list[str]) -> list[Row]:
        doc = self._asked.doc
        found = self._reader.documents([(run, doc) for run in runs])
        for run in (run for run in runs if (run, doc) not in found):
            count = self._session.inventory.runs[run].ledger.total("documents")
            raise TailwhError(f"{run} has no document {doc}. It has {count:,}, numbered from 0.")
        ours, theirs = found[runs[0], doc], found[runs[-1], doc]
        if ours["content_id"] != theirs["content_id"] and not have_same_tokens(ours, theirs):
            raise TailwhError(
                f"{' and '.join(runs)} have different texts as document {doc}. To score one's "
                f"tokens with another model, use --corpus run:{runs[0]}."
            )
        return [found[run, doc] for run in runs]

    def _largest(self) -> int:
        """Returns the position at which the two runs differ most."""
        asked = self._asked
        a, b = (
            f"(FROM tokens WHERE run = {literal(r)} AND doc = {int(asked.doc)})"
            for r in (asked.run, asked.against)
        )
        same = f"a.byte_end + {shift(*self._documents)} = b.byte_end"
        if have_same_tokens(*self._documents):
            same = "a.pos = b.pos"
        sql = f"""SELECT arg_max(a.pos, abs(a.gold_logprob - b.gold_logprob))
            FROM {a} a JOIN {b} b ON a.token_id = b.token_id AND {same}"""
        return int(self._service.execute(self._session, sql, Table.fetch).rows[0][0] or 0)

    def _read(self, usual_span: int | None) -> tuple[Passage, str, str]:
        """Returns the passage, the figure that colours it, and a caption."""
        asked, span = self._asked, self._asked.span or usual_span or self._tokens + 1
        centre = asked.at
        if centre is None:
            centre = self._largest() if asked.against and span < self._tokens else 0
        first = max(0, min(centre - span // 2, self._tokens - span + 1))
        wanted = Wanted(asked.run, asked.doc, first, first + span - 1, asked.against)
        (passage,) = self._reader.read([wanted])
        tokens = passage.sides[0].tokens
        if asked.at is not None and all(token["pos"] != asked.at for token in tokens):
            raise TailwhError(
                f"Document {asked.doc} has no row at position {asked.at}. "
                f"It has {self._tokens:,}, numbered from 0."
            )
        caption = f"{len(tokens):,} tokens"
        if tokens and len(tokens) < self._tokens:
            caption = (
                f"Positions {tokens[0]['pos']} to {tokens[-1]['pos']} of {self._tokens:,} "
                "(--at and --span choose others)"
            )
        return passage, self._colouring(passage), caption

    def _colouring(self, passage: Passage) -> str:
        asked, tokens = self._asked, passage.sides[0].tokens
        has = {by for by in SHADINGS if all(token.get(by) is not None for token in tokens)}
        if asked.by is None:
            return next((by for by in ("kl", "difference") if by in has and tokens), "surprisal")
        if asked.by in has:
            return asked.by
        if asked.by not in ("kl", "difference"):
            raise TailwhError(f"{asked.run} was imported, so it has no {asked.by}.")
        if not passage.is_aligned:
            raise TailwhError(f"--by {asked.by} needs two runs with the same tokens.")
        raise TailwhError(f"--by kl needs a pair. Run: tailwh pair {asked.run} {asked.against}")

    def _cut_positions(self, passage: Passage) -> set[int]:
        positions = [token["pos"] for token in passage.sides[0].tokens]
        if not (self._cut and positions):
            return set()
        place = self._asked.run, self._asked.doc, positions[0], positions[-1]
        return cuts.cut_positions(self._service, self._session, *place, self._cut)

    def page(self) -> Page:
        passage, by, caption = self._read(_PAGE_SPAN)
        self._cut_positions(passage)  # refuses a rule that the run has no figures for
        asked, cut = self._asked, self._cut and asdict(self._cut)
        data = for_page(passage, _PAGE_CONTEXT, at=asked.at, by=by, cut=cut)
        title = f"{' against '.join(side.run for side in passage.sides)}, document {asked.doc}"
        has_context = any(not piece.end for side in passage.sides for piece in pieces(side))
        values = {"title": title, "caption": caption, "has_context": has_context}
        return render_page("viewer.html", passages=[data], **values)

    def _print_text(self, passage: Passage, by: str, caption: str) -> None:
        side, removed = passage.sides[0], self._cut_positions(passage)
        shading = fitted(side.tokens)[by]
        console, text = Console(soft_wrap=True, highlight=False), Text()
        coloured = console.color_system is not None and not console.no_color
        legend = list(zip(shading.labels(), shading.colours, strict=True))
        if self._cut:
            notice(f"{self._cut} would have cut {len(removed):,} of {len(side.tokens):,} tokens.")
            legend = [("kept", "#ffffff"), ("cut", CUT_COLOUR)]
        else:
            notice(f"{caption}, coloured by {shading.words}.")
        if said := note(side):
            notice(said)
        if coloured:
            for label, colour in legend:
                text.append(f" {label} ", f"#000000 on {colour}")
            text.append("\n")
        elif not removed:
            notice("No colours here. Use a terminal, FORCE_COLOR=1, or -o FILE.html.")
        is_whole = len(side.tokens) == self._tokens
        for piece in pieces(side, None if is_whole else _TERMINAL_CONTEXT):
            if not (tokens := side.tokens[piece.first : piece.end]):
                text.append(f"[prompt: {piece.text}]" if piece.is_prompt else piece.text, "dim")
                continue
            is_cut = any(token["pos"] in removed for token in tokens)
            is_chosen = any(token["pos"] == self._asked.at for token in tokens)
            value = max((token[by] for token in tokens), key=abs)
            colour = shading.colours[bisect_right(shading.edges, value)]
            style = f"#000000 on {legend[is_cut][1] if self._cut else colour}"
            is_marked = is_chosen or (is_cut and not coloured)
            text.append(f"⟦{piece.text}⟧" if is_marked else piece.text, style)
        console.print(text)

    def _listing(self, passage: Passage, indices: list[int], guesses: int | None) -> str:
        """Lists these tokens with their guesses. Two runs get a line each."""
        rows, sides = [], passage.sides if passage.is_aligned else passage.sides[:1]
        for index in indices:
            for side in sides:
                t = side.tokens[index]
                figures = t["pos"], t["token"], t.get("kl"), side.run, t["gold_prob"]
                rows.append((*figures, _guesses(t, guesses)))
        table = Table(["pos", "token", "kl", "run", "prob", "top guesses"], rows)
        shown = table.columns if len(sides) > 1 else [*table.columns[:2], *table.columns[4:]]
        return "\n".join(screen.render(table.for_reading(",".join(shown))))

    def show(self, path: Path | None, top: int | None) -> None:
        """`top` lists so many guesses for every token, in place of the text."""
        if path:
            self.page().save(path)
            return
        at = self._asked.at
        passage, by, caption = self._read(None if at is None else _TERMINAL_SPAN)
        tokens = passage.sides[0].tokens
        if self._asked.against and not passage.is_aligned:
            notice("The two runs have different tokens, so only -o FILE.html shows both.")
        if top:
            print(self._listing(passage, list(range(len(tokens))), top))
            return
        self._print_text(passage, by, caption)
        if at is not None:
            chosen = [index for index, token in enumerate(tokens) if token["pos"] == at]
            notice(f"\n{self._listing(passage, chosen, _LISTED)}")
            data = passage.sides[0].document["text"].encode()
            if part := split_characters(data, tokens[chosen[0]]):
                notice(part)
        elif tokens:
            figure = by if by in ("kl", "difference") else "surprisal"
            largest = sorted(range(len(tokens)), key=lambda n: -abs(tokens[n][figure]))[:_LISTED]
            heading = "The least expected" if figure == "surprisal" else "The largest differences"
            notice(f"\n{heading}:\n{self._listing(passage, largest, _THEIR_GUESSES)}")
