import shutil

import pytest

from tests.helpers import random_log
from tests.nights import Site


class Shop(Site):
    """Three days of orders, of which the first two are published as the run `first`."""

    def deliver(self, day, name=None):
        log = random_log(users=60, seed=day).to_pylist()
        rows = [f"u{row['user']},i{row['item']},2026-01-0{day} 12:{n % 60:02d}:00,1\n" for n, row in enumerate(log)]
        self.logs.mkdir(exist_ok=True)
        path = self.logs / (name or f"day{day}.csv")
        path.write_text("user,item,time,quantity\n" + "".join(rows))
        return len(rows)

    def status(self):
        return self.command("status").json


@pytest.fixture(scope="session")
def first_night(spark, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("first-night"))
    shop.deliver(1)
    shop.deliver(2)
    assert shop.run("--run-id", "first").json["published"]
    shutil.move(shop.warehouse, shop.folder / "template")
    return shop


@pytest.fixture
def shop(first_night):
    """The ledger knows files by their paths, so each test gets the same ones, reset."""
    for folder in (first_night.logs, first_night.warehouse):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(first_night.folder / "template", first_night.warehouse)
    first_night.deliver(1)
    first_night.deliver(2)
    return first_night
