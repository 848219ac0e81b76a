"""spark-submit jobs/recommend.py --warehouse DIR --run-id ID

Takes the arguments of `recsys-spark recommend`.
"""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["recommend", *sys.argv[1:]]))
