"""spark-submit jobs/nightly.py --input LOGS --warehouse DIR

Takes the arguments of `recsys-spark run`.
"""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
