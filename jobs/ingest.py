"""spark-submit jobs/ingest.py --input LOGS --warehouse DIR --run-id ID

Takes the arguments of `recsys-spark ingest`.
"""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["ingest", *sys.argv[1:]]))
