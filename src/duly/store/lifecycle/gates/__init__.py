"""Gates: what keeps a run from starting yet. A run behind a gate holds no slot and is not in the queue.

A run passes those that apply to it in this order:

| File          | It waits for                                      |
| `children.py` | its parent to succeed                             |
| `debounce.py` | the calls with its `debounce` key to stop         |
| `waits.py`    | the runs that it comes `after`                    |
| `turns.py`    | its schedule's earlier run                        |
| `periods.py`  | the jobs that it comes `after` to cover its period |
| `limits.py`   | room under its limits                             |

The ticker hands on turns. The other gates are opened by `keeper.py`, which acts on notes.
"""
