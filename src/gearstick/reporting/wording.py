"""Numbers as a report writes them."""


def amount(value: float) -> str:
    """Three significant digits or so, with no exponent at everyday sizes."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value + 0:.3g}"
    return text.replace("-", "\N{MINUS SIGN}", text.startswith("-"))


def short_count(steps: float) -> str:
    """Such as 950, 12.5k or 2M."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if steps >= 0.9995 * size:
            return f"{steps / size:.3g}{letter}"
    return f"{steps:.3g}"


def percentage(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
