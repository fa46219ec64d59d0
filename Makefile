PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-slow lint benchmark clean

demo: $(INSTALLED)
	$(BIN)/wdsvid demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict wdsvid

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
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
	rm -rf .venv .venv-peers .venv-minio build dist *.egg-info
