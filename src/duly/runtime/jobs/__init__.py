"""The small services that move runs between the store and the executor. `worker.py` puts them together."""
