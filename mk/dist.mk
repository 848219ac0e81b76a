# The environment links to this interpreter, so every node needs it at the same path.
DIST_PYTHON ?= $(shell $(BIN)/python -c "import sys; print(sys._base_executable)")
PACKAGE_FILES := $(shell find recsys_spark -type f -not -path '*/__pycache__/*')
UV_INSTALL := $(BIN)/uv pip install --quiet --no-deps --python build/environment/bin/python

.PHONY: dist

dist: dist/environment.tar.gz dist/recsys_spark.zip ## Build what spark-submit ships to a cluster

# Without pyspark: Spark gives its own to the driver and the executors.
dist/environment.tar.gz: .venv/ready $(PACKAGE_FILES)
	rm -rf build/environment
	mkdir -p dist
	$(BIN)/uv venv --quiet --relocatable --python $(DIST_PYTHON) build/environment
	$(BIN)/uv pip compile --quiet pyproject.toml --python build/environment/bin/python -c requirements.lock \
		--no-emit-package pyspark --no-emit-package py4j > build/environment.txt
	$(UV_INSTALL) --reinstall-package recsys-spark -r build/environment.txt .
	tar -C build/environment -cf build/environment.tar .
	gzip -1 -f build/environment.tar
	mv build/environment.tar.gz $@

dist/recsys_spark.zip: .venv/ready $(PACKAGE_FILES)
	mkdir -p dist
	$(BIN)/uv build --quiet --wheel --clear --out-dir build/wheel
	cp build/wheel/*.whl $@
