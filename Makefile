# Every target installs what it needs into .venv. docs/install.md and CONTRIBUTING.md describe them.

PYTHON ?= python3
FLAVOUR ?= rocm
ENGINE ?= $(shell envs/host.sh engine)
TORCH_CUDA ?= $(shell envs/host.sh cuda)
IMAGE ?= tiertune-$(FLAVOUR)
DIR ?= .

export PYTHON
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := "$(CURDIR)/.venv/bin"

ARGS_cpu := --build-arg BASE=docker.io/library/python:3.12-bookworm --build-arg TORCH_BUILD=any
ARGS_cuda = --build-arg BASE=docker.io/library/python:3.12-bookworm --build-arg TORCH_BUILD=cuda \
	--build-arg TORCH_CUDA=$(TORCH_CUDA)
BUILD_ARGS = --build-arg FLAVOUR=$(FLAVOUR) $(ARGS_$(FLAVOUR)) \
	--build-arg REVISION="$$(git describe --always --dirty --abbrev=40 2>/dev/null)" \
	--build-arg VERSION="$$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)" $(ARGS)
# By name alone, so that no password shows. Docker keeps these out of the image.
PROXIES := HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
PROXY_ARGS = $(foreach name,$(PROXIES),$(if $(value $(name)),--build-arg $(name)))

# What runs on this machine follows its card, unless FLAVOUR is given. An image may be for another machine.
CARD = $(if $(filter file,$(origin FLAVOUR)),$(shell envs/host.sh card),$(FLAVOUR))
BUILD_rocm := hip
BUILD_cuda := cuda

.PHONY: run install install-gpu test test-system test-full lint lock image-run gpu-check
.PHONY: image sif sif-from-steps sif-from-image

run: install
	$(BIN)/snakemake --cores 1 results/tier1/final results/tier1/eval/report.html
	@echo "To have those commands in this shell: . .venv/bin/activate"

install: .venv/installed-cpu

# For a host that is a container already, such as AMD's or a CUDA PyTorch image.
install-gpu:
	@test $(CARD) != cpu || { echo "There is no GPU here: nvidia-smi lists none, and there is no /dev/kfd." >&2; exit 1; }
	$(MAKE) .venv/installed-$(CARD)
	@echo "Next: . .venv/bin/activate, and leave 'container' out of your config."

.venv/installed-%: envs/%.txt envs/torch.txt
	@envs/preflight.sh venv $* .venv
	@envs/install.sh .venv $*
	@TORCH_CUDA=$(TORCH_CUDA) $(BIN)/python envs/check_torch.py $(or $(BUILD_$*),any) >/dev/null \
		|| { echo "Remove .venv, and run this again." >&2; exit 1; }
	@$(BIN)/uv pip install --quiet --python .venv/bin/python --system-certs --no-deps --editable .
	@$(BIN)/python -m compileall -q src
	@touch $@

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 $(ARGS)

test-system: .venv/installed-dev
	$(BIN)/pytest -m system -rs $(ARGS)

test-full: .venv/installed-dev
	$(BIN)/pytest -m full -rs $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint
	$(BIN)/lint-imports

lock:
	test -x .venv/bin/uv || $(MAKE) install
	$(BIN)/python envs/lock.py $(ARGS)

image:
	@envs/preflight.sh image $(FLAVOUR) $(ENGINE) $(IMAGE)
	$(ENGINE) build --file Dockerfile.rocm --tag $(IMAGE) $(PROXY_ARGS) $(BUILD_ARGS) .

# The file is renamed into place, so a job that is running keeps the image it began in.
sif:
	@envs/preflight.sh sif $(FLAVOUR) $(ENGINE) $(IMAGE) "$(DIR)"
	$(MAKE) $(if $(filter apptainer,$(ENGINE)),sif-from-steps,sif-from-image)
	mv "$(DIR)/.$(IMAGE).sif" "$(DIR)/$(IMAGE).sif"

sif-from-steps:
	$(PYTHON) envs/build_sif.py Dockerfile.rocm "$(DIR)/.$(IMAGE).sif" $(BUILD_ARGS)

sif-from-image: image
	$(ENGINE) save $(IMAGE) > "$(DIR)/.$(IMAGE).tar"
	apptainer build --force "$(DIR)/.$(IMAGE).sif" "docker-archive:$(DIR)/.$(IMAGE).tar"
	rm "$(DIR)/.$(IMAGE).tar"

image-run: install
	cd "$(DIR)" && exec $(BIN)/python -P -m tiertune.workflow.engine $(ENGINE) $(IMAGE) $(ARGS)

gpu-check:
	envs/gpu-check.sh $(CARD) $(ENGINE) $(if $(filter file,$(origin IMAGE)),tiertune-$(CARD),$(IMAGE)) "$(DIR)"
