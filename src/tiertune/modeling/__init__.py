"""Devices, model loading and losses, shared by the stages that run a model."""

import os

# Read when torch loads. By default its idle threads spin for milliseconds, and on a busy host they take the
# core that the thread they wait for needs.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
