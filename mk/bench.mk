LOGS ?= build/logs
PEERS ?= build/peers
MINIO ?= $(or $(shell command -v minio),build/minio/bin/minio)

.PHONY: bench bench-commands

$(PEERS)/ready: benchmarks/peers.txt | setup
	$(PYTHON) -m venv $(PEERS)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/bin/python -r benchmarks/peers.txt
	touch $@

build/minio/bin/minio:
	micromamba create --quiet --yes --prefix build/minio --channel conda-forge minio-server

bench: setup $(PEERS)/ready $(MINIO) ## Time whole runs against RePlay, ALS, similaripy and implicit
	mkdir -p $(LOGS)
	$(BIN)/python benchmarks/compare.py --datasets "$(RECSYS_DATASETS)" --logs $(LOGS) \
		--peers-python $(PEERS)/bin/python --minio $(MINIO) $(ARGS)

bench-commands: setup ## Time every command and model on a small and a large log
	test -d $(LOGS)/shop-2m || $(BIN)/python benchmarks/logs.py shop-2m $(LOGS)/shop-2m
	$(BIN)/python benchmarks/commands.py "$(RECSYS_DATASETS)/ml-latest-small/interactions.parquet" $(LOGS)/shop-2m $(ARGS)
