"""Format numbers, lists and the codes of the result tables as text."""

from collections.abc import Collection, Iterable

MISSING = "\N{EN DASH}"
TEST_LABELS = {"delong": "paired, group-clustered DeLong test", "sign_flip": "paired sign-flip test"}
TERM_LABELS = {
    "favourable": "better",
    "unfavourable": "worse",
    "indeterminate": "no clear difference",
    "below_margin": "below the margin",
    "at_chance": "no better than chance",
    "confounded": "confounded with batch",
    "non_estimable": "not estimable",
    "as_expected": "as expected",
}


def format_term(code: str) -> str:
    """Return the reader-facing label of a status or verdict `code`."""
    return TERM_LABELS.get(code, code)


def format_number(value: float | None, *, signed: bool = False, decimals: int = 3) -> str:
    """Format `value` with `decimals` digits, or one more if it would otherwise round to zero."""
    if value is None:
        return MISSING
    decimals += 0.05 < abs(value) * 10**decimals < 0.5
    text = format(value, ".3g" if abs(value) >= 1e5 else f"z.{decimals}f")
    return ("+" if signed and float(text) > 0 else "") + text.replace("-", "\N{MINUS SIGN}")


def format_measurement(value: float | None) -> str:
    """Format `value`, which is in the user's units and of any magnitude, with four significant digits."""
    return MISSING if value is None else f"{value:z.4g}".replace("-", "\N{MINUS SIGN}")


def format_interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    if low is None or high is None:
        return MISSING
    return f"{format_number(low, signed=signed)} to {format_number(high, signed=signed)}"


def format_estimate(value: float | None, low: float | None, high: float | None, *, signed: bool = False) -> str:
    text = format_number(value, signed=signed)
    return text if low is None else f"{text} ({format_interval(low, high, signed=signed)})"


def format_p_value(p: float | None) -> str:
    """Format `p` with two significant digits, or more if rounding would move it across 0.05."""
    if p is None:
        return MISSING
    if p < 0.001:
        return "< 0.001"
    text = f"{p:#.2g}"
    return f"{int(p * 1e4) / 1e4:g}" if p < 0.05 <= float(text) else text


def format_percent(fraction: float) -> str:
    return "< 1%" if 0 < fraction < 0.005 else "> 99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def format_seconds(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s" if value >= 0.9995 else f"{1000 * value:.3g} ms"


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_count_range(counts: Collection[int]) -> str:
    return f"{min(counts):,}" + f" to {max(counts):,}" * (min(counts) < max(counts))


def format_list(names: Iterable[str], max_count: int = 1000) -> str:
    """Join the distinct `names` as "a, b and c", or after `max_count` as "a, b and 3 more"."""
    names = list(dict.fromkeys(names))
    if len(names) > max_count + 1:
        names = [*names[:max_count], f"{len(names) - max_count} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def format_sentence(text: str) -> str:
    """Strip `text`, and append a full stop unless it is empty or has final punctuation."""
    text = text.strip()
    return text if not text or text[-1] in ".!?" else text + "."
