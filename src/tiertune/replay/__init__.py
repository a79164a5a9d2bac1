"""Spot-checks a training run. Whoever wrote its records may have lied, and made every checksum fit."""
