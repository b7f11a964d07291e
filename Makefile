VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint requirements.lock
DEMO := runs/demo
DATA ?= $(MALTU_DATA)

.PHONY: install demo test test-quick test-gpu bench lint lock

install: .venv/.installed

# Named by the version, so that an environment of another Python is made anew.
.venv/.python-$(VERSION):
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is not on PATH: get it with 'uv python install $(VERSION)' or from python.org."; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv
	touch $@

.venv/.installed: pyproject.toml requirements.lock .venv/.python-$(VERSION)
	$(INSTALL) --editable .
	touch $@

.venv/.installed-all: .venv/.installed
	$(INSTALL) --editable '.[export,morphemes,serve,dev]'
	@# W&B's sweep schema, for the tests. Its package asks for an old numpy that the schema does not use.
	$(INSTALL) --no-deps sweeps==0.3.0
	PIP_CONSTRAINT=requirements.lock $(BIN)/maltu install vectors
	touch $@

# MiniLM keeps it quick. adapt.yaml's own encoder is XLM-R base.
demo: .venv/.installed
	$(BIN)/python train.py fit --config adapt.yaml --config encoders/minilm.yaml --output_dir $(DEMO)/adapt
	$(BIN)/python train.py fit --config finetune.yaml --model.encoder $(DEMO)/adapt/model --output_dir $(DEMO)/emotion
	$(BIN)/python train.py classify $(DEMO)/emotion/model "드디어 합격했다 너무 좋아ㅠㅠ" "밤길에 누가 자꾸 따라오는 것 같아" "또 새치기야? 진짜 열받네"

# Set MALTU_DATA to a directory of the real corpora to run the tests that need them too.
test: .venv/.installed-all
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-quick: .venv/.installed-all
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow and not gpu'

test-gpu: .venv/.installed-all
	$(BIN)/pytest --numprocesses 8 --dist worksteal -m gpu

# Training speed against transformers' Trainer: make bench DATA=path/to/data
bench: .venv/.installed-all
	$(BIN)/python benchmarks/training_speed.py $(DATA) $(FLAGS)

lint: .venv/.installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The latest release of every library, for all systems.
lock: .venv/.python-$(VERSION)
	$(BIN)/uv pip compile --quiet --upgrade --universal --all-extras --no-header --no-annotate --python $(BIN)/python --output-file requirements.lock pyproject.toml
