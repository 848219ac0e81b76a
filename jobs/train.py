"""spark-submit jobs/train.py --warehouse DIR --run-id ID

Takes the arguments of `recsys-spark train`.
"""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
