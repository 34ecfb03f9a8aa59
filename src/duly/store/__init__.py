"""The tables and their transitions, written once. `sqlite` and `postgres` hold only what differs."""
