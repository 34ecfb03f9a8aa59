"""Tasks: schedules whose whole state is in this process."""
