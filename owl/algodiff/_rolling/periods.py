"""Find the stretches in which a sequence of tokens repeats itself."""

from typing import NamedTuple

FEWEST_STEPS = 16
FEWEST_TOKENS = 512  # so many take only milliseconds to compile as they are


class Stretch(NamedTuple):
    """From `start` up to `stop`, each token comes again `period` later."""

    start: int
    stop: int
    period: int

    @property
    def is_long(self) -> bool:
        return self.stop - self.start >= max(FEWEST_TOKENS, FEWEST_STEPS * self.period)


def stretches_across(tokens: str, start: int, stop: int) -> list[Stretch]:
    """List the long stretches over the middle of some tokens, the longest first.

    A window at the middle comes again after the period of an inner loop, or of an outer one if it
    is too wide for the inner.
    """
    middle, longest_period = (start + stop) // 2, (stop - start) // FEWEST_STEPS
    found, period, width = [], 0, 4
    while width <= 4 * longest_period:
        window = tokens[middle : middle + width]
        again = tokens.find(window, middle + 1, middle + longest_period + width)
        if again < 0:
            break
        if again - middle != period:
            period = again - middle
            before = _agreement(tokens, middle - 1, period, -1, middle - start)
            after = _agreement(tokens, middle, period, 1, stop - again)
            found.append(Stretch(middle - before, again + after, period))
        width *= 2
    return sorted([x for x in found if x.is_long], key=lambda x: x.start - x.stop)


def _agreement(tokens: str, first: int, period: int, direction: int, most: int) -> int:
    """Count the tokens from one on, in a direction, that equal those a period later."""
    count, leap = 0, 1
    while leap:
        at = first + count if direction > 0 else first - count - leap + 1
        if count + leap <= most and tokens.startswith(tokens[at : at + leap], at + period):
            count, leap = count + leap, 2 * leap
        else:
            leap //= 2
    return count
