"""The shortcuts that only a CPU takes."""
