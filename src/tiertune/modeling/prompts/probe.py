"""Texts on which the ways of splitting text that published tokenizers use give different tokens."""

from tokenizers import Tokenizer

SENTENCES = (
    "The patient's PSA was 12345.678 ng/mL (2024-07-26); IT'S NOT camelCase, and we'll see...",
    "def f(x):\n\tif x  >=  10:\r\n        return '/a/b'\n\n\n# $5 & 100%!\n/",
    "Größe, café, cafe\u0301, İstanbul, \ufb01ne, 3 µm², \uff21\uff22, non\u00a0breaking \u2014 “quoted”",
    "हिन्दी में लिखा ที่นี่ مَرْحَبًا Привет Ωμέγα 肿瘤分期 がんです 한국어",
    "\U0001f9ec \U0001f469\u200d\u2695\ufe0f \U00013080 \ua66e",
)


def agree(one: Tokenizer, other: Tokenizer) -> bool:
    """Whether both cut text at the same places, into the same tokens, and read those back alike."""
    markers = sorted(other.get_added_tokens_decoder().items())
    around = [
        f"{token.content}a {token.content} b{token.content}\nc" for _, token in markers[:1] + markers[-1:]
    ]
    return all(
        _reading(one, text) == _reading(other, text) for text in (*SENTENCES, *around, " a", "  a ", "a\n")
    )


def _reading(tokenizer: Tokenizer, text: str) -> tuple[list[int], list[int | None], str]:
    padding, truncation = tokenizer.padding, tokenizer.truncation
    tokenizer.no_padding()
    tokenizer.no_truncation()
    encoding = tokenizer.encode(text)
    if padding:
        tokenizer.enable_padding(**padding)
    if truncation:
        tokenizer.enable_truncation(**truncation)
    return encoding.ids, encoding.word_ids, tokenizer.decode(encoding.ids)
