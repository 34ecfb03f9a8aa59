"""The life of a run: its states, the decision after each attempt, and the only code that changes them."""
