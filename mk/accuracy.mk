.PHONY: accuracy tuning-cost

accuracy: setup ## Measure every model on the public sets in RECSYS_DATASETS; ONLY=REGEX picks cells
	$(BIN)/python benchmarks/accuracy.py --only '$(value ONLY)'

tuning-cost: setup ## Time a 30-trial search of gowalla against a plain run
	$(BIN)/python benchmarks/tuning_cost.py
