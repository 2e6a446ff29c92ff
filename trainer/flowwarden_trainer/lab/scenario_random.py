"""The seeded random number generator for all parameters of a run.

Adding, removing or reordering a draw changes every later parameter of the same seed.
"""

import math
import random
import string

# Approximate percentages of the lengths in lists of leaked passwords.
PASSWORD_LENGTH_WEIGHTS = {4: 2, 5: 4, 6: 24, 7: 18, 8: 22, 9: 12, 10: 9, 11: 4, 12: 2, 13: 1, 14: 1, 16: 1}


class ScenarioRandom(random.Random):
    def draw_choice[T](self, *options: T) -> T:
        return self.choice(options)

    def draw_bool(self, probability: float) -> bool:
        return self.random() < probability

    def draw_optional(self, probability: float, text: str) -> str:
        """Return `text` with the given `probability`, otherwise an empty string."""
        return text if self.draw_bool(probability) else ""

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def draw_log_int(self, low: int, high: int) -> int:
        """Return a log-uniform integer from `low` to `high`, inclusive."""
        return min(high, int(self.draw_log_uniform(low, high + 1)))

    def draw_string(self, min_length: int = 3, max_length: int = 14) -> str:
        return "".join(self.choices(string.ascii_lowercase, k=self.draw_log_int(min_length, max_length)))

    def draw_password(self) -> str:
        [length] = self.choices(list(PASSWORD_LENGTH_WEIGHTS), list(PASSWORD_LENGTH_WEIGHTS.values()))
        return "".join(self.choices(string.ascii_lowercase + string.digits, k=length))

    def draw_port(self, default_port: int) -> int:
        """Return `default_port`, or a random port below the passive FTP and ephemeral ranges."""
        return default_port if self.draw_bool(0.6) else self.randint(1025, 19999)

    def derive_generator(self) -> ScenarioRandom:
        """Return a generator for another thread, so that scheduling cannot reorder the draws."""
        return ScenarioRandom(self.random())
