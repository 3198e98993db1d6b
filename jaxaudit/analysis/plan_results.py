"""What planning an audit found."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from jaxaudit.certificate import Certificate
from jaxaudit.game.runs import Runs


@dataclass(frozen=True)
class Prospect:
    """What a planned audit could show about one method.

    Attributes:
        method: the method's name.
        delta: the δ at which it would be audited.
        ceiling: the bound that a perfect attack would give.
        certificate: the (ε, δ) that the method claims, if any.
        refutable: whether the certificate's ε is below the ceiling, or None without a certificate.
        caveat: what a reader should know about the method or its certificate.
    """

    method: str
    delta: float
    ceiling: float
    certificate: Certificate | None
    refutable: bool | None
    caveat: str | None

    @classmethod
    def of(
        cls, name: str, delta: float, ceiling: float, claim: Certificate | None, caveat: str | None
    ) -> Self:
        """Returns the prospect of the method `name`, working out whether `claim` is refutable."""
        refutable = None if claim is None else claim.epsilon < ceiling
        return cls(name, delta, ceiling, claim, refutable, caveat)


@dataclass(frozen=True)
class Purchase:
    """What a budget of wall time buys.

    Attributes:
        hours: the budget.
        runs: the most that fit into it, divided as the planned ones are. None if no audit does.
        methods: a `Prospect` for each method with those runs.
    """

    hours: float
    runs: Runs | None
    methods: tuple[Prospect, ...]


@dataclass(frozen=True, repr=False)
class PlanResults:
    """The sizes, ceilings and estimated cost of an audit that has not been run.

    Attributes:
        methods: a `Prospect` for each method.
        runs: the numbers of calibration and evaluation runs.
        batches: how many forget batches the pool has.
        batch_size: how many examples each of them has.
        records: how many records each run forgets. The ceilings are for all of them together.
        trainings: how many models the audit would train.
        seconds: the estimated time on `devices`, starting from an empty folder.
        memory_gb: the estimated peak on each accelerator. On a CPU it is `host_memory_gb`.
        host_memory_gb: the estimated peak of one process that has all the devices.
        devices: the devices, in words.
        at_once: how many replicas they compute at a time.
        fits: whether a device has the memory.
        basis: where the speed comes from: a "trial" of this training here, a "measurement" of the
            device, or its "data sheet".
        budget: what the given hours buy, if any were given.
        notes: further remarks to print.
    """

    methods: tuple[Prospect, ...]
    runs: Runs
    batches: int
    batch_size: int
    records: int
    trainings: int
    seconds: float
    memory_gb: float
    host_memory_gb: float
    devices: str
    at_once: int = 1
    fits: bool = True
    basis: Literal["trial", "measurement", "data sheet"] = "trial"
    budget: Purchase | None = None
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Returns the plan as the nested dictionaries that `jaxaudit plan --json` prints."""
        return asdict(self)
