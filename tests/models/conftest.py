import gc

import pytest


@pytest.fixture(autouse=True)
def quick_collections():
    """A merge collects garbage, and walking the libraries' own objects would be a third of these tests."""
    gc.freeze()
    yield
    gc.unfreeze()
