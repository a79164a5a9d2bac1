"""A folder or a glob reads all of the user's files, and none of ours."""

import pytest

from support.corpora import build, distinct_rows, jsonl, table
from tiertune.errors import UserError

ROWS = distinct_rows(6)


def files_read(built):
    return sorted({row["file"] for name in ("origins", "rejected") for row in built.rows(name)})


@pytest.mark.parametrize("path", ["in", "in/*", "in/**", "in/**/*.jsonl"])
def test_a_linked_folder_is_read_and_a_loop_of_links_is_not_followed(corpora, path):
    project = corpora.project(
        {"in/may/a.jsonl": ROWS[:2], "disk/june/b.jsonl": ROWS[2:], "other.jsonl": ROWS},
        {"rows": {"path": path}},
    )
    (project / "in/linked").symlink_to("../disk")
    for name, target in {"again": ".", "up": "..", "root": "../.."}.items():
        (project / "in/may" / name).symlink_to(target)
    built = build(project)
    assert files_read(built) == ["in/linked/june/b.jsonl", "in/may/a.jsonl"]
    assert built.summary["read"] == 6


def test_a_folder_with_a_second_name_is_read_once_under_its_own(corpora):
    project = corpora.project({"in/v2/a.jsonl": ROWS}, {"rows": {"path": "in"}})
    (project / "in/latest").symlink_to("v2")
    assert files_read(build(project)) == ["in/v2/a.jsonl"]


@pytest.mark.parametrize(("path", "link"), [("in", "b.csv"), ("in/*.csv", "b.csv"), ("in/**/*.csv", "june")])
def test_a_link_to_nothing_stops_the_build(corpora, path, link):
    project = corpora.project({"in/a.csv": table(ROWS)}, {"rows": {"path": path}})
    (project / "in" / link).symlink_to("/no/such/disk")
    with pytest.raises(UserError, match=f"in/{link} is a link to nothing"):
        build(project)


@pytest.mark.parametrize("path", [".", "*", "**/*", "**/*.jsonl", "{project}/**/*.jsonl"])
def test_a_glob_at_the_root_reads_none_of_our_files(corpora, path):
    ours = ["Snakefile", "tiertune.lock", "other.yaml", "profiles/default/config.yaml", "image.sif"]
    ours += ["data/downloads/0a/rows.jsonl", "recipes/starter/chats.jsonl"]
    theirs = {"profiles/a.jsonl": ROWS[:2], "thumbs.jsonl": ROWS[2:]}
    project = corpora.project(
        dict.fromkeys(ours, jsonl(distinct_rows(1, 9))) | theirs, {"rows": {"path": "."}}
    )
    with project.config() as config:
        config["data"]["sources"]["rows"]["path"] = path.format(project=project.path)
    first = build(project)
    assert files_read(first) == list(theirs)
    assert build(project).folder == first.folder


def test_a_path_inside_one_of_our_folders_is_read(corpora):
    built = corpora.build({"results/mine/a.jsonl": ROWS}, {"rows": {"path": "results/mine/*.jsonl"}})
    assert built.summary["read"] == 6
