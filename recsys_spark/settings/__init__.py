"""All the settings together. Each group is declared beside the code that it steers. Nothing here imports Spark."""
