"""Finds, for `init`, the columns of text that hold times."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from math import isfinite

from nn.data.cells import CellRules
from nn.data.columns import Vocabulary, as_number
from nn.data.times import patterns_for, time_of
from nn.tools.advice import Advice

_TRIED = 2000
_STRAY_SHARE = 0.02


def take_times(advice: Advice, cells: Mapping[str, Counter[str]]) -> list[str]:
    """Proposes the columns whose texts are times, and their pattern if only one fits."""
    options, declared = advice.options, Vocabulary(advice.options.times)
    if options.times:
        return [name for name in cells if declared.find(name) is not None]
    times, patterns = [], dict[str, list[str]]()
    categories = Vocabulary(options.categorical)
    for name, counts in cells.items():
        present = (text for text in counts if text not in options.missing)
        texts = list(islice(present, 0, None, 1 + len(counts) // _TRIED))
        if not texts or categories.find(name) is not None or as_number(texts[0]) is not None:
            continue
        rules = CellRules(time_format=options.time_format)
        fits = [as_number(text) is None and isfinite(time_of(rules, text)) for text in texts[:50]]
        if sum(fits) > len(fits) / 2:
            strays = sum(counts[text] for text in texts if not isfinite(time_of(rules, text)))
            times += [name] * (strays <= _STRAY_SHARE * sum(counts[text] for text in texts))
        elif not options.time_format and (fitting := patterns_for(texts)):
            patterns[name] = fitting
    if len(clear := {found[0] for found in patterns.values() if len(found) == 1}) == 1:
        advice.propose("input.time.format", pattern := clear.pop(), "No other pattern fits.")
        times += [name for name, found in patterns.items() if pattern in found]
    advice.propose(
        "input.times", times, "These give their trend, cycles and the gaps between them."
    )
    return times
