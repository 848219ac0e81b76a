.PHONY: accuracy

accuracy: setup ## Measure every model on the public sets in RECSYS_DATASETS; ONLY=REGEX picks cells
	$(BIN)/python benchmarks/accuracy.py --only '$(value ONLY)'
