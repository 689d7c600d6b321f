"""Games in which the present observation does not say what to do."""

from berus.environments.probe.base import Vector
from berus.environments.shifted.base import VectorGame


class Order(VectorGame):
    """Four symbols are shown once each, and then their order is asked for, place by place.

    Each symbol is followed by up to two blanks, so how long ago it came does not give its place.
    An observation is the symbol and the place asked for, each one-hot or blank.
    """

    SYMBOLS = 4
    _inputs, _choices = 2 * SYMBOLS, SYMBOLS

    def _start(self) -> None:
        self._order: list[int] = self._random.permutation(self.SYMBOLS).tolist()
        self._frames: list[tuple[int, ...]] = []
        for symbol in self._order:
            self._frames += [(symbol,)] + [()] * int(3 * self._random.random())
        self._first_question = len(self._frames)
        self._frames += [(self.SYMBOLS + place,) for place in range(self.SYMBOLS)] + [()]

    def _act(self, action: int) -> tuple[float, bool]:
        place = self._steps - self._first_question
        is_right = place >= 0 and action == self._order[place]
        return is_right / self.SYMBOLS, place == self.SYMBOLS - 1

    def _observe(self) -> Vector:
        return self._lit(*self._frames[self._steps])


class Lag(VectorGame):
    """Each step shows a random symbol, one-hot. Naming that of `LAG` steps ago pays."""

    LAG, ANSWERS = 6, 30
    _inputs = _choices = 3
    _step_limit = LAG + ANSWERS

    def _start(self) -> None:
        count = self.LAG + self.ANSWERS + 1
        self._symbols: list[int] = self._random.integers(self._choices, size=count).tolist()

    def _act(self, action: int) -> tuple[float, bool]:
        asked = self._steps - self.LAG
        return (asked >= 0 and action == self._symbols[asked]) / self.ANSWERS, False

    def _observe(self) -> Vector:
        return self._lit(self._symbols[self._steps])


class Doors(VectorGame):
    """One of four doors is shown as shut. Any other pays, unless it is one of the last two chosen.

    The shut door is random, so no fixed round of the doors will do.
    """

    LENGTH = _step_limit = 20
    _inputs = _choices = 4

    def _start(self) -> None:
        self._shut: list[int] = self._random.integers(self._choices, size=self.LENGTH + 1).tolist()
        self._chosen = [-1, -1]

    def _act(self, action: int) -> tuple[float, bool]:
        pays = action != self._shut[self._steps] and action not in self._chosen
        self._chosen = [self._chosen[1], action]
        return pays / self.LENGTH, False

    def _observe(self) -> Vector:
        return self._lit(self._shut[self._steps])


class Rule(VectorGame):
    """Each of two cues has an action that pays, drawn anew for each episode and never shown.

    Only the reward of an earlier try tells which. The cues come equally often, in a random order.
    """

    LENGTH = _step_limit = 20
    _inputs = 2

    @property
    def optimal_return(self) -> float:
        """The first try at each of the two cues fails half the time."""
        return 1 - 1 / self.LENGTH

    def _start(self) -> None:
        self._paying: list[int] = self._random.integers(2, size=2).tolist()
        self._cues: list[int] = (self._random.permutation(self.LENGTH) % 2).tolist()

    def _act(self, action: int) -> tuple[float, bool]:
        return (action == self._paying[self._cues[self._steps]]) / self.LENGTH, False

    def _observe(self) -> Vector:
        return self._lit(self._cues[self._steps % self.LENGTH])
