PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
# Most of a test's time is compilation, which uses one core. A file's tests share fixtures and run in order.
# tests/scheduling.py decides the order of the files.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder
PEERS := .venv-peers/installed
PIP_INSTALL = pip install --quiet $(INSTALL_FLAGS)
# The tests start many processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-peers install-compiler demo lint docs bench
.PHONY: test-quick check-quick test test-slow test-compile compile-configs test-installs

install: $(INSTALLED)
install-peers: $(PEERS)
install-compiler: .venv-compile/installed

# An environment cannot change its Python, so a new version starts an empty one.
%/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $*

$(INSTALLED): .venv/pyvenv.cfg pyproject.toml setup.py
	$(BIN)/$(PIP_INSTALL) --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	rm -rf build/demo
	$(BIN)/python -m vidjax.data.synthetic build/demo/videos
	$(BIN)/vidjax train --config vivit/demo --data build/demo/videos --workdir build/demo/run
	$(BIN)/vidjax evaluate build/demo/run --data build/demo/videos --split test --output build/demo/results
	$(BIN)/vidjax predict build/demo/run build/demo/videos/test/*/000.mp4

# A few tests of each model family, of the data path, and of training and predicting.
test-quick: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL) @tests/quick.txt

# Fails if that list names a test that is gone.
check-quick: $(INSTALLED)
	$(BIN)/pytest --collect-only --quiet --quiet @tests/quick.txt

test: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL) -m 'not slow and not download and not compiler'

test-slow: $(INSTALLED) $(PEERS)
	$(BIN)/pytest $(PARALLEL) -m '(slow or download) and not compiler'

# The CUDA compiler gets its own environment: beside it, JAX warns on every machine that has no GPU.
.venv-compile/installed: .venv-compile/pyvenv.cfg pyproject.toml setup.py
	.venv-compile/bin/$(PIP_INSTALL) --editable '.[compile]' pytest pytest-xdist
	touch $@

COMPILER_TESTS := JAX_PLATFORMS=cpu .venv-compile/bin/pytest

test-compile: .venv-compile/installed
	$(COMPILER_TESTS) --numprocesses 2 tests/test_gpu_*.py tests/test_plan_compile.py -m 'not every_config'

compile-configs: .venv-compile/installed
	$(COMPILER_TESTS) --verbose -rP tests/test_plan_compile.py -m every_config

test-installs:
	.ci/installs

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict --site-dir build/site

# The peers get their own environment: they are never dependencies.
$(PEERS): .venv-peers/pyvenv.cfg benchmarks/peers.txt
	.venv-peers/bin/$(PIP_INSTALL) --requirement benchmarks/peers.txt
	touch $@

# For example: make bench BENCH='--quick --only morphmlp'
bench: $(INSTALLED) $(PEERS) .venv-compile/installed
	$(BIN)/python -m benchmarks --peer-python .venv-peers/bin/python --compiler-python .venv-compile/bin/python $(BENCH)
