"""spark-submit jobs/check.py --warehouse DIR --run-id ID

Takes the arguments of `recsys-spark check`.
"""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
