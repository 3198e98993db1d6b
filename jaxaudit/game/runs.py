"""How many runs an audit has, and what each is called."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxaudit.bounds.checks import MAX_RUNS
from jaxaudit.errors import InputError, check_count

PHASES = ("calibration", "evaluation")
# Not runs of the audit: the one training of each possible secret, where runs share it.
SECRETS = len(PHASES)
# The attack needs two runs on each side of a batch to learn anything about it.
MIN_CALIBRATION = 4
# In an audit without calibration runs, the usual attack takes over after this many.
FEW_RUNS = 16


class Run(NamedTuple):
    """With the seed, this alone decides a run's secret and keys."""

    phase: int  # An index into PHASES, or SECRETS, or past that a part.
    number: int

    def __str__(self) -> str:
        name = f"part{self.part}" if self.phase > SECRETS else (*PHASES, "secret")[self.phase]
        return f"{name}-{self.number:06d}"

    @classmethod
    def of_part(cls, part: int, number: int) -> "Run":
        """For a protocol whose runs fall into other parts than calibration and evaluation."""
        return cls(SECRETS + 1 + part, number)

    @property
    def part(self) -> int:
        return self.phase - SECRETS - 1


# The run of the `retrain` control that an audit without calibration uses as its reference model.
# The control's evaluation runs would not do: each shares its random keys with a run under test.
REFERENCE = Run(0, 0)


@dataclass(frozen=True)
class Runs:
    """How many replicas an audit trains for each method.

    Attributes:
        calibration: the runs that teach the attack, which the paper calls Γ. With 0, every run
            is tested, and one is enough.
        evaluation: the runs that test it, which the paper calls L.
    """

    calibration: int = 64
    evaluation: int = 64

    def __post_init__(self) -> None:
        check_calibration("runs.calibration", self.calibration, MAX_RUNS)
        check_count("runs.evaluation", self.evaluation, 1, MAX_RUNS)
        for phase in PHASES:  # JSON cannot hold NumPy's integers.
            object.__setattr__(self, phase, int(getattr(self, phase)))

    @property
    def total(self) -> int:
        return self.calibration + self.evaluation

    def all(self) -> list[Run]:
        """Every run, calibration first."""
        counts = (self.calibration, self.evaluation)
        return [Run(phase, number) for phase, count in enumerate(counts) for number in range(count)]


def check_calibration(name: str, count: int, most: int) -> None:
    check_count(name, count, 0, most)
    if 0 < count < MIN_CALIBRATION:
        raise InputError(
            f"{name} is {count}; give {MIN_CALIBRATION} or more, or 0 to test every run"
        )


@dataclass(frozen=True)
class Setting:
    """The runs and the attack with which an audit is read. Another setting is another look."""

    runs: Runs
    attack: str
