"""The errors that sampan raises."""

from collections.abc import Iterable


class SampanError(Exception):
    """The base of all errors. Raised itself when a run lacks memory or time."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ModelError(SampanError):
    """The model cannot be read or is not supported."""


class InputError(SampanError):
    """The inputs do not suit the model."""


class ConfigError(SampanError):
    """An option or a deployment file is wrong."""


class InternalError(SampanError):
    """A fault in sampan itself."""


class OperandError(Exception):
    """An operator cannot take these operands. Whoever applied it adds the node's name and picks the kind."""


# What a mistake in our own code raises. Bad operands get an OperandError, on purpose.
BUGS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError, AssertionError, NameError)


def internal_error(place: str, cause: Exception) -> InternalError:
    what = f"{type(cause).__name__}: {cause}"
    return InternalError(f"This is a fault in sampan, so please report it. It failed {place}, with {what}")


def timeout_error() -> SampanError:
    return SampanError("The run was stopped at its timeout.")


def printable(text: str) -> str:
    """Escapes control characters, so that text from a file cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def suggestion(wrong: object, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or lists them."""
    import difflib

    names = list(valid)
    if close := difflib.get_close_matches(str(wrong).lower(), names, 1):
        return printable(f"Did you mean '{close[0]}'?")
    return printable(f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}")
