"""The settings that depend on the kind of document, and on the other models of a command."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwh.ingest.text.chat import Chat
from tailwh.ingest.text.options import TextOptions
from tailwh.ingest.text.templates import DATE, Template, read_template
from tailwh.ingest.text.tokenizer import Tokenizer
from tailwh.ingest.text.windows import Windowing
from tailwh.ingest.types import Document, Documents
from tailwh.warehouse.errors import Notify, TailwhError
from tailwh.warehouse.hashing import digest

Side = tuple[Tokenizer, Windowing]  # of one model


def _require_use(first: Document, options: TextOptions) -> None:
    if options.chat_template is not None and first.messages is None:
        raise TailwhError("--chat-template is for conversations. Name them with --messages-field.")
    if options.template_var and first.messages is None:
        raise TailwhError("--template-var is for conversations. Name them with --messages-field.")
    if options.prompt_separator and first.choice:
        raise TailwhError(
            "--prompt-separator does not apply to choices, which get a space before them. "
            "Write any other text at the end of a --prompt-template."
        )
    is_text = first.messages is None and first.ids is None
    if options.prompt_separator and not (is_text and first.prompt is not None):
        raise TailwhError("--prompt-separator needs text with a prompt: see --prompt-field.")


def _template(
    tokenizer: Tokenizer, others: list[Tokenizer], options: TextOptions, lender: Any, notify: Notify
) -> Template:
    """A base model has none, and borrows that of its tuned version in the same command."""
    if lender is not None:
        return Template.of(lender.chat_template, lender)
    if options.chat_template is not None:
        return Template.of(read_template(Path(options.chat_template)), tokenizer.original)
    if tokenizer.chat_source.chat_template:
        return Template.of(tokenizer.chat_source.chat_template, tokenizer.chat_source)
    lenders = [
        other for other in others if other.id == tokenizer.id and other.original.chat_template
    ]
    templates = [Template.of(other.original.chat_template, other.original) for other in lenders]
    if not templates or any(template != templates[0] for template in templates):
        raise TailwhError(
            f"{tokenizer.label} has no chat template. Give a file or a model as --chat-template."
        )
    notify(f"{tokenizer.label} has no chat template, so it gets that of {lenders[0].label}.")
    return templates[0]


def _with_start_token(template: Template, tokenizer: Tokenizer) -> Template:
    """llama.cpp begins a conversation with it, whether or not the template does."""
    start = tokenizer.original.special_tokens_map["bos_token"]
    if Chat(template, tokenizer).sample.startswith(start):
        return template
    # Jinja drops the line break after a comment, and the source still begins a line.
    sources = {name: "{{ bos_token }}{# #}\n" + text for name, text in template.sources.items()}
    return Template(sources, template.variables | {"bos_token": start})


def _for_conversations(
    side: Side, template: Template, options: TextOptions, notify: Notify
) -> Windowing:
    tokenizer, windowing = side
    for name in options.template_variables:
        if not template.mentions(name):
            notify(f"The chat template of {tokenizer.label} makes no use of {name}.")
    template = template.given(options.template_variables)
    if tokenizer.starts_conversations and options.bos:
        template = _with_start_token(template, tokenizer)
    chat, label = Chat(template, tokenizer), tokenizer.label
    if template.tells_the_date:
        notify(f"The chat template of {label} asks for the date. It is always {DATE:%d %B %Y}.")
    turn_ends = [tokenizer.controls[s] for s in tokenizer.control_pattern.findall(chat.ending)]
    if not chat.ending:
        notify(f"The chat template of {label} puts nothing after a turn, so its end gets no row.")
    elif not turn_ends:
        notify(
            f"The assistant's turns end in {chat.ending!r}, which is no special token of {label}. "
            "It is scored as text."
        )
    # Later windows begin as the first does, and the first is the template's alone.
    opening = tuple(tokenizer.special.ids([chat.sample])[0][: len(windowing.prefix)].tolist())
    if not (windowing.prefix_every_window and opening == windowing.prefix):
        if options.bos_every_window:
            raise TailwhError(
                f"The chat template of {label} does not begin with the start token. "
                "Leave out --bos-every-window, or add the token to the template."
            )
        stride = options.stride or windowing.context
        windowing = replace(windowing, stride=stride, prefix=(), prefix_every_window=False)
    identity = digest([template.sources, template.variables, sorted(tokenizer.added.items())])
    variations = {"chat_template": identity[:16]}
    return replace(windowing, chat=chat, turn_ends=tuple(turn_ends), variations=variations)


def _for_a_benchmark(side: Side, notify: Notify) -> Side:
    """Published accuracies are lm-eval's, which adds no start token that the tokenizer does not."""
    tokenizer, windowing = side
    if not windowing.prefix or windowing.prefix_every_window:
        return side
    notify(
        f"As in lm-eval, {tokenizer.label} gets no start token before a question. "
        "--bos-every-window adds one."
    )
    return tokenizer, replace(windowing, prefix=())


def _require_same_inputs(model: Side, oracle: Side) -> None:
    ours, theirs = model[1], oracle[1]
    both = f"{model[0].label} and the oracle {oracle[0].label}"
    if ours.chat and theirs.chat and ours.chat.template != theirs.chat.template:
        raise TailwhError(
            f"{both} render conversations differently, so they would not see the same tokens.\n"
            "Give both one template with --chat-template FILE, its special tokens written out."
        )
    if len({(len(w.prefix), w.prefix_every_window) for w in (ours, theirs)}) > 1:
        raise TailwhError(
            f"{both} have different tokenizers: they put different tokens before a text.\n"
            "Pass --bos-every-window or --no-bos, or ingest both without --oracle."
        )


def _shared(sides: list[Side]) -> list[Windowing]:
    """Models that are scored together read the first one's tokens."""
    for side in sides[:-1]:
        _require_same_inputs(side, sides[-1])
    special = [set(tokenizer.added.items()) for tokenizer, _ in sides]
    differing = {text for text, _ in set.union(*special) - set.intersection(*special)}
    disputed = sorted(differing.union(*(windowing.disputed for _, windowing in sides)))
    size = min(min(w.vocab_size or tokenizer.size, tokenizer.size) for tokenizer, w in sides)
    return [replace(w, disputed=tuple(disputed), vocab_size=size) for _, w in sides]


def fit_windowings(
    sides: list[Side],
    corpus: Documents,
    options: TextOptions,
    notify: Notify,
    *,
    together: bool,
    lender: Any = None,
) -> list[Windowing]:
    """`together` says that the last model is the others' oracle.

    `lender` is the tokenizer of a model that --chat-template names.
    """
    if (first := next(iter(corpus), None)) is not None:
        _require_use(first, options)
    if first is not None and first.messages is not None:
        tokenizers = [tokenizer for tokenizer, _ in sides]
        templates = [_template(t, tokenizers, options, lender, notify) for t in tokenizers]
        sides = [
            (side[0], _for_conversations(side, template, options, notify))
            for side, template in zip(sides, templates, strict=True)
        ]
    elif first is not None and first.prompt and first.choice and first.choice.is_right is not None:
        sides = [_for_a_benchmark(side, notify) for side in sides]
    return _shared(sides) if together else [windowing for _, windowing in sides]
