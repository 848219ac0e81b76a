"""One reader for each file format. Each gives tables of raw cells."""
