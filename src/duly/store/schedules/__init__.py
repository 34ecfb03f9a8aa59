"""The rows of schedules: defining them, turning their ticks into runs, and the actions on them."""
