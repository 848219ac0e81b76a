"""The `join` plan: DataFrames only, so that executors need nothing but the JVM."""
