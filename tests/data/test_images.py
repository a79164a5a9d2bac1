"""Images from a source's rows to the corpus."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from support.corpora import build, distinct_rows, parquet, prose, qa, table
from support.pictures import data_uri, encoded, picture, png, saved
from tiertune.data.images.pixels import read_pixels
from tiertune.data.limits import MAX_PIXELS
from tiertune.data.reasons import Rejected

FILES = {f"set/scans/{seed}.png": png(seed) for seed in range(3)}
TEMPLATES = {"prompt": "{question}", "response": "{answer}"}


def built_of(corpora, rows, files=FILES, source=None, name="set/rows.jsonl", **data):
    return corpora.build({name: rows} | files, {"rows": {"path": name} | (source or {})}, **data)


def shown(built, row):
    return [Image.open(built.folder / "images" / name).tobytes() for name in row.get("images", ())]


def pixels(*seeds):
    return [picture(seed).tobytes() for seed in seeds]


def chat(*questions, **fields):
    turns = [{"role": "user", "content": one} if not isinstance(one, dict) else one for one in questions]
    answer = {"role": "assistant", "content": "A"}
    return {"messages": [each for turn in turns for each in (turn, answer)], **fields}


def parts(*images):
    return [*images, {"type": "text", "text": "Q"}]


def url_part(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def read(data):
    return read_pixels(io.BytesIO(data), "it")


def test_every_way_to_name_an_image_gives_one_row_and_one_file(corpora):
    anthropic = {"type": "base64", "media_type": "image/png", "data": encoded(0)}
    ways = [
        qa("Q", "A", image="scans/0.png"),
        qa("Q", "A", Images=["./scans/../scans/0.png"]),
        qa("Q", "A", images='["scans\\\\0.png"]'),
        qa("Q", "A", images="['scans/0.png']"),
        qa("Q", "A", image=data_uri(0)),
        qa("Q", "A", image=encoded(0)),
        qa("Q", "A", image={"bytes": None, "path": "scans/0.png"}),
        qa("<image>Q", "A", image="copy"),
        qa("<img>scans/0.png</img>Q", "A"),
        {
            "conversations": [{"from": "human", "value": "<image>Q"}, {"from": "gpt", "value": "A"}],
            "image": "scans/0.png",
        },
        chat(parts(url_part(data_uri(0)))),
        chat(parts({"type": "input_image", "image_url": "scans/0.png"})),
        chat(parts({"type": "image", "image": "file://scans/0.png"})),
        chat(parts({"type": "image", "source": anthropic})),
        chat(parts({"type": "image"}), images=["scans/0.png"]),
        chat([url_part("scans/0.png"), {"type": "text", "text": "<image>Q"}]),
        chat({"role": "user", "content": "Q", "images": [encoded(0)]}),
    ]
    built = built_of(corpora, ways, FILES | {"set/copy": saved(picture(0), "TIFF")})
    assert [reason for _, reason in built.rejections] == ["duplicate"] * (len(ways) - 1)
    assert {row["id"] for row in built.rows("rejected")} == {built.kept[0]["id"]}
    assert built.texts == [("<image>Q", "A")]
    assert shown(built, built.kept[0]) == pixels(0)
    assert len(list((built.folder / "images").iterdir())) == 1
    assert "unused" not in built.warnings


def test_several_images_keep_their_order_and_their_turns(corpora):
    paths = [f"scans/{seed}.png" for seed in range(3)]
    rows = [
        chat("<image>P<image>", "R <image>", images=paths),
        chat(parts({"type": "image", "index": 1}), parts({"type": "image", "index": 0}), images=paths[:2]),
        chat("S", {"role": "user", "content": "T", "images": paths[1:]}),
        qa("U", "A", images=paths[::-1]),
        chat(parts(url_part(paths[0])), chosen="A", rejected="B"),
    ]
    built = built_of(corpora, rows)
    assert [texts[::2] for texts in built.texts] == [
        ("<image>P<image>", "R <image>"),
        ("<image>Q", "<image>Q"),
        ("S", "<image><image>T"),
        ("<image><image><image>U",),
        ("<image>Q",),
    ]
    seeds = [(0, 1, 2), (1, 0), (1, 2), (2, 1, 0), (0,)]
    assert [shown(built, row) for row in built.kept] == [pixels(*each) for each in seeds]
    assert built.kept[-1]["rejected"]["content"] == "B"


@pytest.mark.parametrize(
    ("image", "cells", "seeds"),
    [
        ("scans/{name}.png", {"name": 1}, [1]),
        ("scans\\{name}", {"name": '["2.png", "0.png"]'}, [2, 0]),
        (
            ["scans/{front}", "{folder}/{side}"],
            {"front": "1.png", "folder": "scans", "side": "2.png"},
            [1, 2],
        ),
        ("scans/{name}", {"name": data_uri(1)}, [1]),
        ("scans/{name}", {"name": ""}, []),
    ],
    ids=range(5),
)
def test_a_template_names_the_images(corpora, image, cells, seeds):
    built = built_of(corpora, table([qa("Q", "A", **cells)]), source={"image": image}, name="set/rows.csv")
    assert shown(built, built.kept[0]) == pixels(*seeds)
    assert "unused" not in built.warnings


@pytest.mark.parametrize("source", [{}, TEMPLATES, {"image": "{image}"}], ids=str)
def test_the_hubs_image_column_is_read(corpora, source):
    rows = [qa("Q", "A", image={"bytes": png(1), "path": "gone.png"}), qa("P", "B", image=None)]
    built = corpora.of(parquet(rows), "rows.parquet", source)
    assert [shown(built, row) for row in built.kept] == [pixels(1), []]
    assert built.texts == [("<image>Q", "A"), ("P", "B")]


def test_a_folder_of_rows_and_images_is_one_source(corpora):
    files = FILES | {"set/metadata.jsonl": [qa("Q", "A", file_name="scans/2.png")]}
    built = corpora.build(files, {"rows": {"path": "set", "image": "{file_name}"}})
    assert [shown(built, row) for row in built.kept] == [pixels(2)]


def test_rows_without_images_are_as_they_were(corpora):
    rows = [
        qa("What does <image> mean in HTML?", "A"),
        qa("Q", "A", image="CT"),
        qa("R", "A", images=[]),
        qa("S", "A", photo="scans/0.png"),
        chat({"role": "user", "content": "T", "images": ["scans/0.png"]}),
    ]
    built = built_of(corpora, rows, source={"ignore_columns": ["photo", "messages.images"]})
    assert [texts[0] for texts in built.texts] == ["What does <image> mean in HTML?", *"QRST"]
    assert {key for row in built.kept for key in row} == {"id", "source", "messages"}
    assert "unused columns: [image]" in built.warnings
    [ingest] = (built.folder.parents[1] / "ingest").glob("*/")
    statement = json.loads((ingest / "provenance.json").read_text())
    assert statement["predicate"]["buildDefinition"]["externalParameters"]["found"] == {}
    assert [one["name"] for one in statement["subject"]] == ["notes.json", "rows.jsonl"]
    assert not (built.folder.parents[2] / "data/images").exists()


def test_a_row_whose_image_cannot_be_had_is_rejected_by_name(corpora):
    pages = saved(picture(0), "TIFF", save_all=True, append_images=[picture(1)])
    files = FILES | {
        "set/cut.jpg": saved(picture(0, (200, 200)), "JPEG")[:-300],
        "set/page.png": b"<html>Not found</html>",
        "set/pages.tif": pages,
        "set/slide.png": saved(Image.new("1", (8000, MAX_PIXELS // 8000 + 1))),
        "../outside.png": png(0),
    }
    expected = [
        (qa("Q", "A", image="gone.png"), "missing image", "set/gone.png is not there"),
        (qa("Q", "A", image="cut.jpg"), "unreadable image", "cut.jpg is damaged"),
        (qa("Q", "A", image="page.png"), "unreadable image", "page.png is no PNG"),
        (qa("Q", "A", image="pages.tif"), "unreadable image", "pages.tif has several pages"),
        (qa("Q", "A", image="slide.png"), "over the pixel limit", "slide.png has more than 64,000,000"),
        (qa("Q", "A", image="../../outside.png"), "missing image", "outside.png is outside"),
        (qa("Q", "A", image="C:\\scans\\0.png"), "missing image", "0.png is outside"),
        (qa("Q", "A", image="a\0b.png"), "missing image", "neither a path"),
        (qa("Q", "A", image="x" * 300 + ".png"), "missing image", "is not there"),
        (qa("Q", "A", image=data_uri(0)[:80]), "unreadable image", "its image"),
        (qa("<image><image>Q", "A", image="scans/0.png"), "missing image", "marks number 2"),
        (qa("<image>Q", "A", images=["scans/0.png"] * 2), "malformed conversation", "its images 2"),
        (chat(parts({"type": "image"})), "missing image", "its images 0"),
        ({"text": "A caption", "image": "scans/0.png"}, "image, audio or video", "has no question"),
        (qa("Q", "A", image="scans/0.png", rejected_images=["1.png"]), "image, audio or video", "a pair"),
        (qa("Draw one", "<image>", image="scans/0.png"), "image, audio or video", "only the user's"),
        (qa("Q", "A", image_name="0.png"), "image, audio or video", 'no `image: "{image_name}"`'),
        (qa("Q", "A", image="scans/0.png", audio="1.wav"), "image, audio or video", "it needs 1.wav"),
        (chat({"role": "system", "content": [url_part("0.png")]}, "Q"), "image, audio or video", "user's"),
    ]
    built = built_of(corpora, [*(row for row, _, _ in expected), qa("P", "B")], files)
    assert built.texts == [("P", "B")]
    for (_, reason, detail), rejected in zip(expected, built.rows("rejected"), strict=True):
        assert rejected["reason"] == reason
        assert detail in rejected["detail"]


def test_a_template_opens_a_folder_outside_the_project(corpora, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("scans")).joinpath("1.png").write_bytes(png(1))
    rows = [qa("Q", "A", image="1.png"), qa("P", "B", image=str(folder / "1.png"))]
    built = built_of(corpora, rows, source={"image": f"{folder}/{{image}}"})
    assert [shown(built, row) for row in built.kept] == [pixels(1)] * 2


def test_no_url_is_fetched_or_quoted(corpora):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/door.png?token=hunter2"
        built = built_of(corpora, [qa("Q", "A", image=url), chat(parts(url_part(url))), qa("P", "B")])
        server.shutdown()
    assert requests == []
    assert {row["detail"] for row in built.rows("rejected")} == {
        "door.png is at a URL, and none is fetched. Download it"
    }


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored_as"),
    [(3, Image.Transpose.ROTATE_180), (6, Image.Transpose.ROTATE_90), (2, Image.Transpose.FLIP_LEFT_RIGHT)],
)
def test_an_image_is_turned_upright(kind, orientation, stored_as):
    upright, exif = picture(0, (96, 64)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = read(saved(upright.transpose(stored_as), kind, exif=exif))
    assert image.size == upright.size
    assert np.abs(np.asarray(image, float) - np.asarray(upright)).mean() < 5


def test_no_metadata_is_copied(corpora):
    exif, text = Image.Exif(), PngInfo()
    exif[ExifTags.Base.Artist] = "Jo Lee"
    text.add_text("PatientName", "Jo Lee")
    tagged = saved(picture(0), exif=exif, pnginfo=text, icc_profile=b"Jo Lee", dpi=(300, 300))
    built = built_of(corpora, [qa("Q", "A", image="tagged.png")], {"set/tagged.png": tagged})
    [stored] = (built.folder / "images").iterdir()
    assert Image.open(stored).info == {}
    assert b"Jo Lee" in tagged
    assert b"Jo Lee" not in stored.read_bytes()


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (RAMP.astype(np.uint16) * 257, "PNG"),
        ((RAMP * 257).astype(">u2"), "TIFF"),
        (np.rint(RAMP * 4095 / 255).astype(np.uint16), "PNG"),
        (RAMP.astype(np.uint16), "TIFF"),
        (RAMP.astype(np.int32) * 8 - 1000, "TIFF"),
        (RAMP.astype(np.float32) / 255, "TIFF"),
        (np.dstack([RAMP] * 3).astype(np.uint8), "PNG"),
    ],
    ids=["16 bits", "big-endian", "12 bits", "8 bits in 16", "Hounsfield", "floats", "grey as RGB"],
)
def test_grey_of_any_depth_is_scaled_to_the_same_eight_bits(values, kind):
    assert np.array_equal(read(saved(Image.fromarray(values), kind)), RAMP)


def test_a_tiff_whose_zero_is_white_is_not_shown_as_its_negative():
    grey = Image.fromarray(RAMP.astype(np.uint16) * 257)
    assert np.array_equal(read(saved(grey, "TIFF", tiffinfo={262: 0})), 255 - RAMP)


def test_other_modes_look_as_they_do_on_a_white_page():
    colours = picture(0)
    assert read(saved(colours.convert("CMYK"), "TIFF")) == colours
    assert read(saved(colours.quantize())) == colours
    assert read(saved(colours.convert("RGBA"), "WEBP", lossless=True)) == colours
    ink = Image.new("RGBA", (16, 16), "black")
    ink.putalpha(Image.fromarray(RAMP.astype(np.uint8)))
    assert read(saved(ink)) == ImageOps.invert(ink.getchannel("A"))
    assert read(saved(Image.new("P", (2, 2)), transparency=0)).getextrema() == (255, 255)
    assert read(saved(colours, "MPO", save_all=True, append_images=[picture(1, (4, 4))])).size == colours.size


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_damage_anywhere_in_a_file_gives_an_image_or_a_rejection(kind):
    whole, generator, rejected = saved(picture(0), kind), np.random.default_rng(0), 0
    for _ in range(150):
        data = bytearray(whole)
        data[generator.integers(min(len(data), 200))] = generator.integers(256)
        try:
            assert read(bytes(data[: generator.integers(len(data) * 4)])).mode in ("L", "RGB")
        except Rejected:
            rejected += 1
    assert 0 < rejected < 150


def test_one_question_about_different_images_makes_no_duplicates_or_twins(corpora):
    rows = [qa(prose(0), "No", image=data_uri(seed)) for seed in range(40)] + [qa(prose(0), "No")]
    built = corpora.of(rows, eval_fraction=0.3)
    assert len({origin["group"] for origin in built.rows("origins")}) == 41
    assert 4 < built.summary["eval"] < 22
    assert built.warnings.count("chain") == 0


def test_rows_that_share_an_image_share_a_side_which_new_questions_leave_as_it_is(corpora):
    def sides(questions):
        rows = [qa(prose(f"{seed} {n}"), "A", image=data_uri(seed)) for seed in range(30) for n in questions]
        rows += [qa("Both?", "A", images=[data_uri(seed), data_uri(seed + 1)]) for seed in range(0, 20, 2)]
        built = corpora.of(rows, eval_fraction=0.3)
        return [{name for row in built.rows(side) for name in row["images"]} for side in ("train", "eval")]

    train, held_out = sides(range(2))
    assert train
    assert held_out
    assert train.isdisjoint(held_out)
    assert sides(range(4)) == [train, held_out]


@pytest.mark.parametrize("side", ["eval", "test", "benchmark"])
def test_an_image_that_is_held_out_is_not_trained_on_under_another_question(corpora, side):
    rows = [qa("Other?", "A", image=data_uri(0)), qa("Q", "A", image=data_uri(1)), *distinct_rows(1)]
    files = {"rows.jsonl": rows, "held.jsonl": [qa("Q", "A", image=data_uri(0))]}
    sources, held = {"rows": {"path": "rows.jsonl", "split": "train"}}, {"path": "held.jsonl"}
    if side == "benchmark":
        built = corpora.build(files, sources, benchmarks={"held": held | {"image": "{image}"}})
    else:
        built = corpora.build(files, sources | {"held": held | {"split": side}})
    assert [line for line, _ in built.rejections] == [1]


def test_a_changed_image_gives_its_row_another_id_and_only_kept_images_are_published(corpora):
    rows = [qa("Q", "A", image="scans/0.png"), qa("MRN: 1234567", "A", image="scans/1.png")]
    project = corpora.project(FILES | {"set/rows.jsonl": rows}, {"rows": {"path": "set"}}, identifiers="drop")
    [before] = build(project).kept
    (project / "set/scans/0.png").write_bytes(png(2))
    [after] = (built := build(project)).kept
    assert after["id"] != before["id"]
    assert shown(built, after) == pixels(2)
    assert [path.name for path in (project / "results/data/images").iterdir()] == after["images"]
    assert {path.name for path in (project / "results").rglob("*.png")} == {
        *before["images"],
        *after["images"],
    }
