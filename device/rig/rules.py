"""The closed loop: which events earn an output."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

from fieldstation.device.rig.settings import Rule

Pulse = Callable[[str, int], bool]  # output and milliseconds; False if it could not be sent

LATE_S = 1.0  # a reward later than this would reinforce something else


class RuleRunner:
    """One rule and its counts. Probabilities are keyed by animal."""

    def __init__(self, rule: Rule, pulse: Pulse) -> None:
        self.rule, self._pulse = rule, pulse
        self._counts: Counter[str] = Counter()
        self._pulsed_s = -math.inf

    def on_input(self, time_s: float, now_s: float, who: Mapping[str, float]) -> str | None:
        """Returns "" for a reward, the reason if one was withheld, and None if none was due."""
        rule = self.rule
        likeliest = max(who, key=who.__getitem__, default="")
        chance = self._chance(who) if rule.animals else 1.0
        if chance < rule.min_probability:
            return "another animal" if sum(who.values()) - chance >= rule.min_probability else "unsure"
        if rule.every > 1 and who.get(likeliest, 0) < rule.min_probability:
            return "unsure"
        if time_s - self._pulsed_s < rule.pause_s:
            return None
        self._counts[likeliest] += 1
        if self._counts[likeliest] % rule.every:
            return None
        return "late" if now_s - time_s > LATE_S else "" if self._fire(time_s) else "fault"

    def on_frame(self, time_s: float, present: Mapping[str, float]) -> bool:
        """Keep the output on while an animal is in the zone. True when that switches it on."""
        since_s = time_s - self._pulsed_s
        if self._chance(present) < self.rule.min_probability or since_s < self.rule.pause_s:
            return False
        return self._fire(time_s) and since_s > self.rule.pulse_ms / 1000

    def _chance(self, who: Mapping[str, float]) -> float:
        if self.rule.zone and self.rule.animals:
            # Several can be in a zone at once, so their chances do not add up.
            return max(who.get(name, 0) for name in self.rule.animals) + 1e-9
        return sum(who.get(name, 0) for name in self.rule.animals or who) + 1e-9

    def _fire(self, time_s: float) -> bool:
        if sent := self._pulse(self.rule.output, self.rule.pulse_ms):
            self._pulsed_s = time_s
        return sent
