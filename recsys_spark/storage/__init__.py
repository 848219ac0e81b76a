"""Where things are kept: file systems, tables and the warehouse."""
