"""What scripts/bench runs: each module here but `frame` has `def run() -> list[Row]`."""
