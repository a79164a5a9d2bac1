import csv
import os

import pytest

from tiertune.config import Config
from tiertune.errors import UserError
from tiertune.workflow.engine import run_options
from tiertune.workflow.mounts import mount_options


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in ("project", "home", "outside"):
        (tmp_path / name).mkdir()
    for name in ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "outside/rows.jsonl").touch()
    return tmp_path


def config(path="rows.jsonl", **settings):
    return Config(
        data={"sources": {"a": {"path": path}}}, tiers={"tier1": {"model": "org/model"}}, **settings
    )


def mounts(root, config):
    """Whether each destination is writable, apart from the two that every project has."""
    found = {
        os.path.relpath(fields[2].removeprefix("destination="), root): "readonly" not in fields
        for fields in csv.reader(mount_options(config)[1::2])
    }
    assert found.pop("project") and found.pop("home/.cache/huggingface")
    return found


@pytest.mark.parametrize(
    ("path", "mounted"),
    [
        ("{root}/outside/rows.jsonl", "outside/rows.jsonl"),
        ("../outside", "outside"),
        ("../outside/**/*.jsonl", "outside"),
        ("../*/rows.jsonl", "."),
        ("~/../outside/rows.jsonl", "outside/rows.jsonl"),
    ],
)
def test_data_outside_the_project_is_mounted_read_only(root, path, mounted):
    assert mounts(root, config(path.format(root=root))) == {mounted: False}


def test_links_that_leave_the_project_are_followed(root):
    (root / "project/data").mkdir()
    (root / "hop").symlink_to("outside")
    (root / "project/data/rows.jsonl").symlink_to("../../hop/rows.jsonl")
    (root / "volume").mkdir()
    (root / "project/results").symlink_to(root / "volume")
    assert mounts(root, config("data")) == {
        "hop/rows.jsonl": False,
        "outside/rows.jsonl": False,
        "volume": True,
    }


def test_a_download_to_outside_the_project_can_be_written(root):
    source = {"path": "../shared/rows.csv", "url": "http://localhost/rows.csv", "sha256": "0" * 64}
    wanted = Config(data={"sources": {"a": source}}, tiers={"tier1": {"model": "org/model"}})
    assert mounts(root, wanted) == {"shared": True}


def test_any_setting_that_names_a_file_is_mounted_even_with_a_comma(root):
    (root / "keys, old.pem").touch()
    assert mounts(root, config(signing_key=root / "keys, old.pem")) == {"keys, old.pem": False}


@pytest.mark.parametrize("text", ["/", "", "~nobody-of-that-name/x", "a**b[", "x" * 5000, "/*/no-such-file"])
def test_text_that_is_no_path_mounts_nothing(root, text):
    assert mounts(root, config(project=text)) == {}


def test_docker_gets_the_devices_the_user_and_the_token_by_name_alone(root, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    (root / "dev/dri").mkdir(parents=True)
    (root / "dev/kfd").touch()
    if os.geteuid() == 0:
        os.chown(root / "dev/kfd", -1, 993)
    options = run_options(config(), podman=False, flavour="rocm", digest="sha256:1", dev=root / "dev")
    assert {
        f"--device={root}/dev/kfd",
        f"--device={root}/dev/dri",
        f"--group-add={(root / 'dev/kfd').stat().st_gid}",
        f"--user={os.getuid()}:{os.getgid()}",
        f"--env=HF_HOME={root}/home/.cache/huggingface",
        "--env=TIERTUNE_IMAGE_DIGEST=sha256:1",
        "--env=HF_TOKEN",
        "--ipc=host",
    } <= set(options)
    assert "hf_secret" not in " ".join(options)


def test_the_rocm_image_is_refused_where_it_would_fall_back_to_the_cpu(root):
    with pytest.raises(UserError, match="kfd"):
        run_options(config(), podman=False, flavour="rocm", digest="sha256:1", dev=root)


def test_proxies_certificates_and_every_wandb_variable_reach_the_container(root, monkeypatch):
    for folder in ("certs", "store"):
        (root / folder).mkdir()
    for number in range(20):
        (root / f"store/{number}.crt").touch()
        (root / f"certs/{number}.0").symlink_to(root / f"store/{number}.crt")
    (root / "outside/hospital.pem").touch()
    secret = {"https_proxy": "http://me:hunter2@proxy.example:3128", "WANDB_API_KEY": "hunter2"}
    paths = {"SSL_CERT_DIR": root / "certs", "REQUESTS_CA_BUNDLE": root / "outside/hospital.pem"}
    named = secret | paths | {"NO_PROXY": "a", "WANDB_BASE_URL": "b", "TIERTUNE_MEMORY_BYTES": 1}
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in (named | {"WANDB_DIR": "../runs"}).items():
        monkeypatch.setenv(name, str(value))

    options = run_options(config(), podman=False, flavour="cpu", digest="sha256:1")
    assert {*(f"--env={name}" for name in named), f"--env=WANDB_DIR={root}/runs"} <= set(options)
    for name in ("certs", "store", "outside/hospital.pem"):
        assert f"type=bind,source={root / name},destination={root / name},readonly" in options
    assert f"type=bind,source={root}/runs,destination={root}/runs" in options
    assert "hunter2" not in " ".join(options) and "--network=host" not in options

    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    assert "--network=host" in run_options(config(), podman=False, flavour="cpu", digest="sha256:1")
