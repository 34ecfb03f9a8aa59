"""Reading the tables for people: runs, schedules, processes and totals."""
