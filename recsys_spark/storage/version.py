"""The version of everything that is stored: warehouses and saved models."""

from recsys_spark.errors import InputError

FORMAT = 2


def refuse_newer(found: int, path: str) -> None:
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade recsys-spark.")
