"""y: numbers as they are, or classes, which are the distinct labels in sorted order."""

import numpy as np
import polars as pl

from jaxrc._core.errors import InputError
from jaxrc.tables._columns import is_whole
from jaxrc.tables._raw import LabelUse
from jaxrc.tables._words import listing, quote


def encode(y: np.ndarray, words: pl.Series | None, use: LabelUse) -> tuple[np.ndarray, str]:
    """The labels as their `use` needs them, and how they were mapped. `words` are those in text."""
    if words is not None:
        words = words.str.normalize("NFC")
        classes = words.unique().sort()
        y, names = (words.rank("dense") - 1).to_numpy(), list(map(quote, classes))
        plain = classes.str.normalize("NFKC").str.to_lowercase().str.strip_chars(".")
        if len(alike := classes.filter(plain.is_duplicated() & (plain.str.len_chars() > 1))):
            raise InputError(
                f"The labels {listing(list(map(quote, alike)))} differ only in case or a dot. "
                "Spell each class in one way."
            )
    elif use in ("signs", "classes"):
        values, places = np.unique(y, return_inverse=True)
        if use == "signs" and len(values) == 1 and values[0] in (-1, 0, 1):
            return y, ""
        if not is_whole(values) and len(values) > max(2, len(y) / 2):
            raise InputError("This loss is for classes, but y looks like a regression target.")
        y, names = places, [f"{value:.15g}" for value in values]
    else:
        return y, ""
    signed = len(names) == 2 and use not in ("classes", "indices")
    if not signed and use in ("signs", "numbers"):
        raise InputError(
            f"This loss needs {'numbers or ' * (use == 'numbers')}two classes, but y holds "
            f"{listing(names)}. For more classes start with --loss multiclass_margin or "
            "softmax_cross_entropy."
        )
    codes = ["-1", "+1"] if signed else map(str, range(len(names)))
    pairs = [f"{name} as {code}" for name, code in zip(names, codes, strict=True)]
    return (2.0 * y - 1 if signed else y.astype(float)), f", {listing(pairs)}"
