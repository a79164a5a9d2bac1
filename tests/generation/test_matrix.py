"""Any number of cells covers each variable evenly, and none is impossible."""

import random
from collections import Counter
from itertools import islice, product

import pytest

from tiertune.generation.matrix import Matrix


def first(count, variables, exclude=(), seed=0):
    return list(islice(Matrix(variables, exclude).cells(seed), count))


def spread(cells, variables):
    """The most by which two values of a variable differ in their counts, in any start of the cells."""
    counts, widest = {name: dict.fromkeys(values, 0) for name, values in variables.items()}, 0
    for cell in cells:
        for name, value in cell.items():
            counts[name][value] += 1
            widest = max(widest, max(counts[name].values()) - min(counts[name].values()))
    return widest


def random_variables(draw):
    return {f"v{number}": list(range(draw.randint(1, 6))) for number in range(draw.randint(1, 4))}


@pytest.mark.parametrize("seed", range(10))
def test_every_start_is_even_to_within_one(seed):
    variables = random_variables(random.Random(seed))
    assert spread(first(200, variables, seed=seed), variables) <= 1


def test_exclusions_agree_with_a_search_of_every_cell():
    for seed in range(200):
        draw = random.Random(seed)
        variables = random_variables(draw)
        exclude = [
            {name: [draw.choice(variables[name])] for name in draw.choices(list(variables), k=3)}
            for _ in range(draw.randint(1, 6))
        ]
        every = (dict(zip(variables, values, strict=True)) for values in product(*variables.values()))
        possible = [
            cell for cell in every if not any(all(cell[name] in one[name] for name in one) for one in exclude)
        ]
        used = {pair for cell in possible for pair in cell.items()}
        unused = {(name, value) for name in variables for value in variables[name]} - used
        cells = first(60, variables, exclude, seed)
        assert set(Matrix(variables, exclude).impossible_values()) == unused
        assert len(cells) == (60 if possible else 0) and all(cell in possible for cell in cells)


def test_a_variable_that_exclusions_force_catches_up():
    variables = {"cancer": ["prostate", "ovarian", "cervical", "lung", "colon"], "sex": ["female", "male"]}
    exclude = [
        {"cancer": ["prostate"], "sex": ["female"]},
        {"cancer": ["ovarian", "cervical"], "sex": ["male"]},
    ]
    assert spread(first(2000, variables, exclude), variables) <= 5


def test_variables_of_one_size_do_not_move_in_step():
    variables = {"age": [1, 2, 3], "risk": [1, 2, 3]}
    pairs = Counter(tuple(cell.values()) for cell in first(900, variables))
    assert len(pairs) == 9 and min(pairs.values()) > 70


def test_the_seed_decides_the_order_and_the_order_of_the_config_does_not():
    variables = {"age": [1, 2, 3], "risk": ["low", "high"]}
    assert (
        first(30, variables) == first(30, dict(reversed(variables.items()))) != first(30, variables, seed=1)
    )
