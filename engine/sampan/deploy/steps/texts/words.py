"""Where a word ends. A tokenizer cannot say: some take a whole Chinese sentence, or a name with its comma, for one."""

import re
import unicodedata

# Scripts that put no spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


def _is_in_word(character: str) -> bool:
    invisible = character in "\xad\u200c\u200d\u2060"  # a soft hyphen, and the joiners
    return (character.isalnum() or invisible or _is_mark(character)) and not _UNSPACED.match(character)


def goes_on(text: str, end: int, start: int) -> bool:
    """Whether a token at `start` is part of the word that has reached `end`."""
    return start < end or all(map(_is_in_word, text[end - 1 : start + 1]))


def end_with_marks(text: str, end: int) -> int:
    """Accents that a tokenizer has stripped belong to the letter before them."""
    while end < len(text) and _is_mark(text[end]):
        end += 1
    return end
