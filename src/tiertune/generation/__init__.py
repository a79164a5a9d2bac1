"""Synthetic rows: prompts for a teacher, and its replies checked and made into a source."""
