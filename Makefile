PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs gpu

demo: .venv/.base
	$(BIN)/histoquorum demo

test: .venv/.dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

gpu: .venv/.dev
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/segmentation/gpu_training.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml src/histoquorum/_version.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml src/histoquorum/_version.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev,deep,slides,cluster]"
	touch $@
