"""The run lengths of the group sampler."""

from dataclasses import dataclass
from math import ceil

PARAMETER_DRAWS = 5  # retained in each chain
_MANY_FAILING_GROUPS = 1000  # with more, each gets fewer states
_SMALL_BATCH_RECORDS, _MAX_SMALL_BATCH_MULTIPLIER = 3000, 3.0


@dataclass(frozen=True)
class GroupSettings:
    seed: int
    chain_count: int
    imputation_count: int
    effort: float
    record_count: int
    failing_group_count: int = 0

    @property
    def _multiplier(self) -> float:
        return self.effort * min(max(_SMALL_BATCH_RECORDS / self.record_count, 1), _MAX_SMALL_BATCH_MULTIPLIER)

    @property
    def max_fit_records(self) -> int:
        return int(min(max(self.record_count // 10, 12_000), 40_000) * max(self.effort, 1))

    @property
    def max_failing_groups(self) -> int:
        """The expected number of failing groups in one chain of stage 1, at most."""
        return self.max_fit_records // 20

    @property
    def burn_in_count(self) -> int:
        """The iterations of stage 1 before the first retained draw."""
        return max(round(9 * self._multiplier**0.5), 3)

    @property
    def fit_sweep_count(self) -> int:
        """The sweeps of each failing group in an iteration of stage 1."""
        return max(round(self._multiplier**0.5), 1)

    @property
    def draws_per_chain(self) -> int:
        return PARAMETER_DRAWS

    @property
    def states_per_draw(self) -> int:
        """The retained states of a group under each parameter draw."""
        return max(
            6 if self.failing_group_count <= _MANY_FAILING_GROUPS else 4,
            2 * ceil(self.imputation_count / (self.chain_count * PARAMETER_DRAWS)),
        )

    @property
    def sweeps_per_state(self) -> int:
        return max(round(self._multiplier), 1)

    @property
    def warm_up_sweep_count(self) -> int:
        """The discarded sweeps of a failing group in each chain of stage 2."""
        return max(round(5 * self._multiplier), 3)
