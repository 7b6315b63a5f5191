"""The tail steps of the routes that climb with a population for each test."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from gpudep.nulls.splitting import Population, upper_limit
from gpudep.screening.records import Records


class PopulationTails(ABC):
    @abstractmethod
    def _populations(self) -> Iterator[tuple[int, Population]]:
        """Each test's row in the records, and its population."""

    def bound(self, records: Records, floor: float) -> None:
        for row, population in self._populations():
            records["log_bound"][row] = upper_limit(population.log_tail, floor)

    def estimate(self, records: Records) -> None:
        for row, population in self._populations():
            records["log_estimate"][row] = population.estimate()
