import json
import shutil

import pytest

from support import image
from support.interruptions import checkpoints, steps_trained
from support.project import CHECKOUT
from support.runs import resumed_from_step, stretches, training, weights
from support.terminal import Terminal, terminal
from tiertune.jobs.evaluation import Evaluate
from tiertune.jobs.export import Convert

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("image")]

FINAL = "results/tier1/final"


def digest(path):
    return "sha256:" + image.run("sha256sum", path).stdout.split()[0]


def test_the_build_fails_on_a_torch_that_is_not_for_rocm(stand_in_base):
    failed = image.build_image(stand_in_base, check=False)
    assert failed.returncode != 0
    assert "torch.version.hip is not set" in failed.stdout


def test_only_code_enters_the_image(stand_in_base, tmp_path):
    shutil.copy(CHECKOUT / ".dockerignore", tmp_path)
    (tmp_path / "Dockerfile").write_text(f"FROM {stand_in_base}\nCOPY . /in/\nRUN find /in -type f\n")
    for name in ("src/code.py", ".env", "src/.env", "data/rows.csv", "results/model", "rows.csv", "old.sif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    built = image.buildah("build", "--pull-never", "--tag", f"{image.IMAGE}-context", tmp_path).stdout
    assert [line for line in built.splitlines() if line.startswith("/in/")] == ["/in/src/code.py"]


def test_every_rule_runs_in_the_image_and_gives_the_weights_of_the_host(sif, recipe, host_build, tmp_path):
    project = recipe(tmp_path, container=str(sif))
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/torch.py").write_text("raise SystemExit('the host leaked into the image')")
    host = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0", "PYTHONPATH": f"{tmp_path / 'packages'}:{CHECKOUT / 'src'}"}
    # Apptainer shares /tmp by default, which would hide a missing bind.
    project.snakemake("results/report.html", "--apptainer-args=--no-mount tmp --writable-tmpfs", env=host)

    assert {"ingest", "curate", "encode", "train", "predict", "compare"} <= stretches(project).keys()
    seen = {
        (stretch["image_digest"], stretch["variables"]["HSA_OVERRIDE_GFX_VERSION"])
        for stage in stretches(project).values()
        for stretch in stage
    }
    assert seen == {(digest(sif), "9.4.2")}
    assert weights(project) == weights(host_build)
    assert stretches(host_build)["train"][0]["image_digest"] is None
    assert "Nothing to be done" in project.snakemake("results/report.html").stdout
    assert "Libraries" in project.tiertune("doctor", env=host).stdout


def test_the_image_quantizes_and_scores_with_its_own_llama_cpp(sif, recipe, tmp_path):
    project = recipe(tmp_path, container=str(sif), export={"quantize": ["Q8_0"]})
    project.set_tier(num_epochs=1)
    project.build(Convert)
    project.build(Evaluate)
    project.snakemake("results/tier1/model.Q8_0.gguf", env={"TIERTUNE_LLAMA_CPP": ""})

    report = project.json("results/tier1/model.Q8_0.gguf.json")
    assert f"/{report['llama_cpp']['conda_package']}.conda#" in (CHECKOUT / "envs/llama-cpp.lock").read_text()
    assert report["quantized"]["loss"] == pytest.approx(report["trained"]["loss"], rel=0.05)
    assert stretches(project)["quantize"][0]["image_digest"] == digest(sif)


def test_a_run_stopped_in_one_image_resumes_in_its_replacement(sif, recipe, host_build, tmp_path):
    project = recipe(tmp_path, container="image.sif")
    (project / "image.sif").hardlink_to(sif)
    with training(project, project.snakemake_command(FINAL)) as process:
        process.terminate()
        process.wait()
    assert not (project / FINAL).exists()

    shutil.copy(sif, project / "new.sif")
    image.run("apptainer", "sif", "add", "--datatype=7", project / "new.sif", project / "config.yaml")
    (project / "new.sif").replace(project / "image.sif")
    old, new = digest(sif), digest(project / "image.sif")
    said = project.snakemake(FINAL).stdout
    (project / "image.sif").unlink()

    change = f"the image went from {old[7:19]} to {new[7:19]}"
    assert any("has changed" in line and change in line for line in said.splitlines()), said
    assert [stretch["image_digest"] for stretch in stretches(project)["train"]] == [old, new]
    assert resumed_from_step(project) > 0
    assert weights(project) == weights(host_build)


def test_an_image_that_holds_other_code_is_refused_before_any_job(sif, recipe, tmp_path):
    project = recipe(tmp_path, container=str(sif))
    for name in ("src", "scripts", "rules"):
        shutil.copytree(CHECKOUT / name, tmp_path / "host" / name)
    shutil.copy(CHECKOUT / "Snakefile", tmp_path / "host")
    with (tmp_path / "host/scripts/train.py").open("a") as script:
        script.write("# edited\n")
    refused = project.snakemake(FINAL, env={"PYTHONPATH": str(tmp_path / "host/src")}, check=False)
    assert refused.returncode != 0
    assert "holds different tiertune code" in refused.stdout and "Traceback" not in refused.stdout
    assert not stretches(project)


def test_the_default_command_builds_the_adapter_under_an_unknown_user_id(
    sif, recipe, host_build, tiny_llama, tmp_path
):
    project = recipe(tmp_path, container="only-for-apptainer.sif")
    image.run("chown", "-R", "4321:4321", tmp_path)
    shutil.copytree(tiny_llama, project / "model")
    image.run("chmod", "-R", "a+rX", project / "model")
    project.set_tier(model="model")
    config = json.loads(image.buildah("inspect", "--type=image", image.IMAGE).stdout)["OCIv1"]["config"]
    assert config["Labels"]["org.opencontainers.image.title"] == "tiertune-rocm"

    container = image.buildah("from", "--pull-never", image.IMAGE).stdout.split()[-1]
    try:
        image.buildah(
            *("run", "--user=4321:4321", f"--volume={tmp_path}:/project", "--workingdir=/project/project"),
            *("--env=TIERTUNE_IMAGE_DIGEST=sha256:1234", container, *config["Entrypoint"], *config["Cmd"]),
        )
    finally:
        image.buildah("rm", container)
    assert (project / FINAL).stat().st_uid == 4321
    assert stretches(project)["train"][0]["image_digest"] == "sha256:1234"
    assert weights(project) == weights(host_build)


@pytest.mark.parametrize("stop", [Terminal.press_ctrl_c, Terminal.close])
def test_the_terminal_stops_a_run_in_the_image_with_its_step_saved(sif, recipe, tmp_path, stop):
    project = recipe(tmp_path, container=str(sif))
    project.set_tier(num_epochs=2000, save_steps=10**6)
    with terminal(
        ["sh", "-c", '"$@"; exit', "sh", *project.snakemake_command(FINAL)], project.path
    ) as window:
        window.wait_for(r" step \d+/")
        stop(window)
        window.wait_until_all_have_ended()
    log = (project / "results/logs/train.tier1.log").read_text()
    assert checkpoints(project) == steps_trained(log)[-1:]
    assert "Told to stop, and saved step" in log and "Traceback" not in log + window.screen
