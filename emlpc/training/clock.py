"""A limit on a run's time, as a number of steps that is planned again after each round.

The learning rate follows the plan, so it comes down to 0 as the time runs out, however the machine's speed
changes. A checkpoint keeps the time that was used, and a resumed run has the rest.
"""

from time import monotonic

from emlpc.training.hosts import from_first_host

_TIMED_STEPS = 8  # in the round that first measures the speed
_ROUNDS = 20  # at least, so that no round runs far past the limit


class Clock:
    """`most` is the number of steps if time were no object."""

    def __init__(self, minutes: float, used: float, most: int) -> None:
        self.limit, self.most = 60 * minutes, most
        self._origin = monotonic() - used
        self._last = monotonic()
        self._rounds = 0
        self._step_time = 0.0

    def used(self) -> float:
        return monotonic() - self._origin

    def skip(self, seconds: float) -> None:
        """Leave out so many seconds, which were spent on other work."""
        self._origin += seconds
        self._last += seconds

    def round_length(self, usual: int) -> int:
        """The first round is one step, which is compiled, and the second a few, which are timed."""
        if self._rounds < 2:
            return _TIMED_STEPS if self._rounds else 1
        return int(from_first_host(min(usual, max(int(self.limit / _ROUNDS / self._step_time), 1))))

    def planned_steps(self, steps: range, planned: int) -> int:
        """The length of the whole run, after a round of these steps."""
        now = monotonic()
        latest, self._last = max(now - self._last, 1e-9) / len(steps), now
        self._rounds += 1
        self._step_time = latest if self._rounds <= 3 else (self._step_time + latest) / 2
        left = self.limit - self.used()
        if self._rounds > 1 or left <= 0:
            planned = steps.stop + max(int(left / self._step_time), 0)
        elif planned <= steps.stop:
            planned = steps.stop + _TIMED_STEPS
        return int(from_first_host(min(planned, self.most)))
