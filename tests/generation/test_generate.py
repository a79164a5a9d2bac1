from support.teacher import add_generated_source
from tiertune.jobs.data import Curate


def test_rows_that_are_made_from_examples_all_train(project, teacher):
    add_generated_source(project, teacher, prompt="{examples} JSON {cancer}", examples={"source": "cases"})
    project.build(Curate, "all")
    assert project.json("results/data/summary.json")["sources"]["synthetic"]["train"] == 12
