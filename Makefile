PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NEWEST := $(CURDIR)/.venv-newest
QUICK_TESTS := tests/test_environments.py tests/test_release_1.py tests/shards/test_version_1.py \
	tests/media/test_ingest.py tests/media/test_swscale.py tests/packing/test_transcode.py \
	tests/loading/test_memory.py tests/storage/test_faults.py tests/presets/test_identity.py \
	tests/stages/test_alignment.py tests/stages/test_other_libraries.py tests/sources/test_tracked.py \
	tests/stages/test_objects.py

.PHONY: demo test test-slow test-newest lint docs benchmark clean

demo: .venv/.runs
	$(BIN)/wdsvid demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# conda-forge has a torch for the CPU alone, where PyPI's brings gigabytes of CUDA.
test-newest:
	rm -rf $(NEWEST) build dist
	micromamba create --quiet --yes --prefix $(NEWEST) -c conda-forge python=3.14 pytorch-cpu \
		torchvision pip
	$(NEWEST)/bin/pip wheel --quiet --no-deps --wheel-dir dist .
	$(NEWEST)/bin/pip install --quiet "$$(echo dist/*.whl)[http,lmdb]" \
		hypothesis psutil pytest pytest-xdist qwen-vl-utils
	rm -rf build dist
	mkdir $(NEWEST)/job && cd $(NEWEST)/job && if [ -n "$(WDSVID_TEST_DATA)" ]; then \
		$(NEWEST)/bin/python $(CURDIR)/tests/main_job.py "$(WDSVID_TEST_DATA)/consisid"; \
	else $(NEWEST)/bin/wdsvid demo -o demo; fi
	$(NEWEST)/bin/pytest -n 2 --dist worksteal -m "not slow" $(QUICK_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict wdsvid

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

.venv/.runs: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(INSTALLED): .venv/.runs
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# torchcodec does not import beside the pinned torch, so the peers get an environment of their own.
benchmark: .venv-peers/.installed
	.venv-peers/bin/python -m tools.benchmark $(DATA) $(OPTIONS)

.venv-peers/.installed: setup.cfg tools/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r tools/peers.txt -e .
	touch $@

clean:
	rm -rf .venv .venv-peers .venv-minio .venv-newest build dist site *.egg-info
