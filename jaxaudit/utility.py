"""What a report knows of the measure of utility, and when a model counts as ruined."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Utility:
    name: str
    higher_is_better: bool
    baseline: float | None = None  # The best constant guess's.
    part: str = "test"  # The examples on which a model is judged.

    def has_collapsed(self, value: float, target: float | None) -> bool:
        """Whether `value` has lost half of `target`'s gain on a constant guess, or all gain.

        Without a baseline, it is whether a quarter of the target is lost, or an error doubled.
        """
        if self.baseline is None:
            allowed = abs(target or 0) * (0.25 if self.higher_is_better else 1)
            return target is not None and self._gain(target, value) > allowed
        wanted = 0 if target is None else self._gain(target, self.baseline) / 2
        return self._gain(value, self.baseline) <= max(0, wanted)

    def _gain(self, value: float, over: float) -> float:
        return value - over if self.higher_is_better else over - value
