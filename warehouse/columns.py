"""Every public column, declared once. Schemas, catalog comments and docs derive from this."""

from dataclasses import replace
from math import inf

from tailwh.warehouse.declaring import DOC, POS, logprob, mass, place
from tailwh.warehouse.declaring import RUN as RUN
from tailwh.warehouse.declaring import Column as Column
from tailwh.warehouse.spectra import SPECTRA
from tailwh.warehouse.steps import GENERATION_RUNS, SAMPLER_RUNS, STEPS
from tailwh.warehouse.words import WORDS

MISTAKE_RATIOS = (4, 10, 100)
TOP_K = (5, 10, 50, 100)
DECADES = 10
ORDERED_TOKENS = 10
CROSSOVER_THRESHOLDS = 32


def ratio_suffix(ratio: int) -> str:
    return "" if ratio == 10 else f"_c{ratio}"


MODEL = Column("model", "VARCHAR", "The model, as it was named")
CORPUS = Column("corpus", "VARCHAR", "The corpus, as it was named")
ORACLE_RUN = Column("oracle_run", "VARCHAR", "The oracle's run")
ROW = Column("row", "BIGINT", "Its number in the run", hidden=True, from_text=True, counter=True)


def _placement(who: str) -> list[Column]:
    return [
        logprob(f"{who}_logprob", f"Natural log of the {who} token's probability"),
        Column(f"{who}_prob", "DOUBLE", f"The {who} token's probability", f"exp({who}_logprob)"),
        Column(f"{who}_rank", "INTEGER", "Its rank: 1 plus the number of likelier tokens"),
        mass(f"{who}_mass_above", "The total probability of those likelier tokens"),
        mass(
            f"{who}_typical_mass",
            "Total probability of tokens whose surprisal is strictly closer to the entropy",
        ),
    ]


TOKENS = [
    DOC,
    POS,
    place("context", "INTEGER", "How many tokens the model saw, start token included"),
    Column(
        "token_id", "INTEGER", "The gold token: the one that came next in the text", from_text=True
    ),
    Column("token", "VARCHAR", "The gold token's text. Part of a character shows as U+FFFD"),
    place("byte_start", "INTEGER", "The byte of the UTF-8 text at which the token starts"),
    place("byte_end", "INTEGER", "The byte after its last. Tokens cover the text without gaps"),
    place("word_pos", "INTEGER", "The position of its word in the document, from 0"),
    Column("word", "VARCHAR", "On the last token of a wholly scored word, the word", hidden=True),
    Column("word_meta", "VARCHAR", "There too, its row's fields", hidden=True, optional=True),
    ROW,
    *_placement("gold"),
    Column("sample_id", "INTEGER", "The control: one token drawn from the model's distribution"),
    *_placement("sample"),
    Column("entropy", "FLOAT", "How unsure the model is, in nats: H = −Σ p ln p"),
    mass("simpson", "Simpson's index Σ p², the chance that two draws agree"),
    Column("expected_prob", "DOUBLE", "Σ p² again, as a drawn token's mean probability", "simpson"),
    Column("power_half", "FLOAT", "Σ √p, from which the Hill number of order ½ follows"),
    mass("power3", "Σ p³, from which the Hill number of order 3 follows"),
    Column("varentropy", "FLOAT", "The surprisal's variance Σ p (ln p + H)², or 0 under 1e-30"),
    Column("surprisal_kurtosis", "FLOAT", "Σ p (ln p + H)⁴ / varentropy²; NULL at zero varentropy"),
    Column("top1_id", "INTEGER", "The most probable token; the lowest id on a tie"),
    Column("top1_token", "VARCHAR", "The most probable token's text"),
    mass("top1_mass", "The most probable token's probability"),
    *(mass(f"top{k}_mass", f"Mass of the {k} most probable tokens") for k in TOP_K),
    Column("support_size", "INTEGER", "V, the number of tokens whose probability is above 0"),
    logprob("min_logprob", "The least log-probability among the V tokens"),
    logprob("mean_logprob", "The plain mean of the V tokens' log-probabilities"),
    Column("logprob_sd", "FLOAT", "Their standard deviation, dividing by V − 1"),
    mass("uniform_tv", "Total variation from uniform, ½ Σ abs(p − 1/V)"),
    Column(
        "turn",
        "INTEGER",
        "In a conversation, the index of its message, from 0; otherwise NULL",
        optional=True,
        from_text=True,
    ),
]

OF_A_CHOICE = [
    Column("choice", "INTEGER", "Its number among the choices of its record, from 0"),
    Column("choices", "INTEGER", "How many choices the record has"),
    Column("choice_text", "VARCHAR", "The choice, without a space before it or --choice-end"),
    Column("is_right", "BOOLEAN", "Whether it is a right answer, or NULL if none was given"),
]

DOCUMENTS = [
    DOC,
    Column("text", "VARCHAR", "The text that was scored"),
    Column("prompt", "VARCHAR", "Context that came before the text and has no rows, or NULL"),
    Column("bytes", "BIGINT", "The text's length in bytes of UTF-8"),
    Column(
        "tokens",
        "BIGINT",
        "How many of its tokens have rows",
        "_stored_rows(first_row, all_rows, ranges)",
    ),
    Column("meta", "JSON", "The record's other fields"),
    Column("source", "JSON", "The conversation or the ids as they were given, or NULL"),
    Column("ids", "INTEGER[]", "Its sequence, to run a model on it again", hidden=True),
    Column("intervals", "INTEGER[]", "The starts and ends of the ids with rows", hidden=True),
    Column(
        "first_row", "BIGINT", "Rows that the corpus gives before it", hidden=True, counter=True
    ),
    Column("all_rows", "BIGINT", "Rows that it gives without a token limit", hidden=True),
    Column("text_id", "VARCHAR", "A hash of the text", hidden=True),
    Column("zlib_bytes", "BIGINT", "The text's compressed length", hidden=True, optional=True),
    *(replace(column, hidden=True, optional=True) for column in OF_A_CHOICE),
    Column("question_id", "VARCHAR", "A hash of a choice's record", hidden=True, optional=True),
]

# These follow from a document and its run's manifest, so the documents of old runs have them too.
DOCUMENT_FACTS = [
    Column(
        "prompt_id",
        "BIGINT",
        "Equal for one prompt's samples, rollouts or choices, which are one cluster; otherwise doc",
    ),
    Column("record_id", "VARCHAR", "Equal in two runs for the same text, or the same prompt"),
]


def _side(prefix: str, p: str) -> list[Column]:
    return [
        logprob(f"{prefix}gold_logprob", f"ln {p} of the gold token"),
        Column(f"{prefix}entropy", "FLOAT", f"−Σ {p} ln {p}"),
        mass(f"{prefix}simpson", f"Σ {p}²"),
        Column(f"{prefix}power_half", "FLOAT", f"Σ √{p}"),
        mass(f"{prefix}power3", f"Σ {p}³"),
        mass(f"{prefix}top1_mass", f"max {p}"),
    ]


def _mistakes(ratio: int) -> list[Column]:
    suffix = ratio_suffix(ratio)
    return [
        mass(f"mistake_mass{suffix}", f"Σ p over mistakes: tokens with p > {ratio} q"),
        Column(f"safe_size{suffix}", "INTEGER", "The count of tokens above every such mistake"),
        mass(f"safe_mass{suffix}", "Σ p over those tokens"),
        mass(f"mistake_mass_by_decade{suffix}", "Σ p over mistakes, by decade of p", "FLOAT[]"),
    ]


PAIRS = [
    DOC,
    POS,
    mass("dot", "Σ p q, for the model p and the oracle q"),
    mass("tv", "Total variation, ½ Σ abs(p − q)"),
    Column("kl", "FLOAT", "KL(q ‖ p)", bounds=(0, inf)),
    Column("kl_reverse", "FLOAT", "KL(p ‖ q)", bounds=(0, inf)),
    Column("max_log_ratio", "FLOAT", "The largest abs(ln p − ln q)"),
    Column("top1_agrees", "BOOLEAN", "Whether both have the same most probable token"),
    Column(
        "order_kept",
        "FLOAT",
        f"The share of pairs among q's top {ORDERED_TOKENS} tokens that p orders the same way",
    ),
    mass("crossover_mass", "The largest Σ (q − p) over q ≥ τ, for τ = 1, ½, … 2⁻³¹"),
    mass("crossover_mass_reverse", "The same with p and q swapped"),
    mass(
        "model_mass_by_decade",
        "Σ p over p in [0.1, 1], [0.01, 0.1), … and, as the tenth entry, under 1e-9",
        "FLOAT[]",
    ),
    mass("oracle_mass_by_decade", "Σ q over the same decades of p", "FLOAT[]"),
    *(column for ratio in MISTAKE_RATIOS for column in _mistakes(ratio)),
    mass("outside_mass", "Σ p over tokens outside the support: q under support_floor"),
    mass("support_threshold", "The largest p outside the support; 0 if there is none"),
    mass("support_cut_mass", "Σ p over tokens with p at or under that threshold"),
    mass("support_lost_mass", "Σ q over the same tokens"),
    Column("support_size", "INTEGER", "V: the number of shared ids with p or q above 0"),
    logprob("min_logprob", "The least ln p among them"),
    *_side("", "p"),
    *_side("oracle_", "q"),
    Column("oracle_logprob_of_top1", "FLOAT", "ln q of p's most probable token", optional=True),
    Column("kl_reverse_by_decade", "FLOAT[]", "Σ p (ln p − ln q), by decade of p", optional=True),
    Column("impossible_mass", "FLOAT", "Σ p where q is exactly 0", bounds=(0, 1), optional=True),
    Column(
        "impossible_mass_by_decade",
        "FLOAT[]",
        "The same by decade of p",
        bounds=(0, 1),
        optional=True,
    ),
]
SUPPORT_FLOOR = Column("support_floor", "DOUBLE", "The q under which a token counts as impossible")

BOUNDARIES = [
    DOC,
    POS,
    logprob(
        "before", "ln of the mass on tokens that begin with a space if this one does, else not"
    ),
    logprob("opening", "ln B: the mass on tokens that begin with a space, and on the end of text"),
    Column("closing", "FLOAT", "On a document's last row, ln B after it", from_text=True),
]

VOCABULARY = [
    Column("token_id", "INTEGER", "A token that is among the run's top_ids", counter=True),
    Column("token", "VARCHAR", "Its text"),
    Column("bytes", "BLOB", "Its bytes, if it splits a character", hidden=True, optional=True),
]

_PIECE = Column("piece", "BIGINT", "The first of the rows that share their ranges", counter=True)
STATES = [DOC, POS, ROW, _PIECE, Column("state", "BLOB", "Each dimension's steps, as uint16")]
STATE_RANGES = [
    _PIECE,
    Column("low", "FLOAT[]", "Each dimension's least value"),
    Column("step", "FLOAT[]", "The size of its steps"),
]
HEAD = [Column("data", "BLOB", "A piece of the head's safetensors file")]

RUNS = [
    RUN,
    MODEL,
    CORPUS,
    Column(
        "status",
        "VARCHAR",
        "complete if it has all rows asked for and covers made_from",
    ),
    Column("tokens", "BIGINT", "Its rows in tokens"),
    Column("documents", "BIGINT", "Its rows in documents"),
    Column("vocab_size", "INTEGER", "The width of the model's output head"),
    Column("max_tokens", "BIGINT", "The token limit; NULL for the whole corpus"),
    Column("model_source", "VARCHAR", "The Hub id or folder"),
    Column("model_revision", "VARCHAR", "The Hub commit, or a hash of the weights"),
    Column("tokenizer_id", "VARCHAR", "A hash of the tokenizer; equal where tokens are comparable"),
    Column("corpus_id", "VARCHAR", "A hash of the corpus and of how it was read"),
    Column("corpus_options", "JSON", "How the corpus was read"),
    Column("context", "INTEGER", "The longest input that the model saw"),
    Column("stride", "INTEGER", "The most new targets in a later window"),
    Column("start_token_id", "INTEGER", "The token put before each document, or NULL"),
    Column("start_every_window", "BOOLEAN", "Whether every window begins with that token"),
    Column("dtype", "VARCHAR", "The precision of the model's body; in llama.cpp, the file's type"),
    Column("seed", "BIGINT", "The seed of the sampled control"),
    Column("device", "VARCHAR", "The devices that computed its rows"),
    Column("batch_tokens", "INTEGER", "The largest batch setting used"),
    Column("versions", "JSON", "Versions of tailwh and its libraries when the run began"),
    Column("created", "TIMESTAMP", "When the run began, in UTC"),
    Column("parameters", "BIGINT", "The model's number of parameters"),
    Column("labels", "JSON", "What --label gave"),
    Column("keeps", "VARCHAR[]", "What it keeps beside tokens: spectrum, states"),
    Column("variations", "JSON", "Further settings that tell it from its siblings, or NULL"),
    *GENERATION_RUNS,
    Column("model_id", "VARCHAR", "A hash of the model's weights, dtype and edits"),
    Column("arithmetic", "VARCHAR", "How its products were taken: the dtype, or split bfloat16"),
    Column(
        "role",
        "VARCHAR",
        "scored for a corpus, generated for samples, real for their prompts' real continuations, "
        "imported for another engine's log-probabilities, and judge for a model's scores of those",
    ),
    Column("made_from", "VARCHAR", "The run whose tokens it scores, or NULL"),
    Column(
        "experiment",
        "VARCHAR",
        "A hash that is equal for samples of one model on the same prompts, and their real run",
    ),
    Column("sampler_oracle_id", "VARCHAR", "The model_id of the oracle that the sampler used"),
    Column(
        "engine", "VARCHAR", "What ran the model: transformers, llama.cpp, function or imported"
    ),
    Column("impossible_tokens", "BIGINT", "Its gold tokens to which the model gives exactly 0"),
    Column("weights_id", "VARCHAR", "Equal for the same weights and edits, in any dtype or engine"),
    *SAMPLER_RUNS,
    Column(
        "stored_temperature",
        "DOUBLE",
        "The temperature after which its values were taken: 1, unless they were imported so",
    ),
    Column("label_numbers", "JSON", "The number in each label: 1000 for step1000, 7e7 for 70m"),
    Column("good_runs", "VARCHAR[]", "For the bad sides of minimal pairs, the good sides' runs"),
    Column(
        "noise_floor_of",
        "VARCHAR[]",
        "The oracles that it is paired with and whose own weights it is, in another precision",
    ),
]

VIEWS = {
    name: [column for column in columns if not column.hidden]
    for name, columns in {
        "runs": RUNS,
        "documents": [RUN, *DOCUMENTS, *DOCUMENT_FACTS],
        "tokens": [RUN, MODEL, CORPUS, *TOKENS],
        "words": WORDS,
        "pairs": [RUN, ORACLE_RUN, *PAIRS, SUPPORT_FLOOR],
        "spectra": [RUN, *SPECTRA],
        "vocabulary": [RUN, *VOCABULARY],
        "steps": [RUN, *STEPS],
    }.items()
}
