"""The tests' end of `driver.py`."""

import select
import socket
import sys
import tempfile
from contextlib import contextmanager
from multiprocessing.connection import Connection

from pyspark import cloudpickle

from tests.helpers import Outcome
from tests.integration.processes import PATIENCE, running, wait_until
from tests.integration.tools import HERE


def as_options(settings):
    """`model__name="cosine"` stands for `--set model.name=cosine`."""
    return [part for key, value in settings.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]


class Remote:
    def __init__(self, connection, log):
        self._connection, self.log = connection, log

    def call(self, request):
        """The value of a function with no arguments, called in the driver."""
        self._connection.send_bytes(cloudpickle.dumps(request))
        assert self._connection.poll(PATIENCE), self.log.read_text()[-6000:]
        succeeded, value = self._connection.recv()
        assert succeeded, value
        return value

    def command(self, *arguments, **settings):
        return Outcome(*self.call([*map(str, arguments), *as_options(settings), "--json", "--verbose"]))

    def run(self, log, warehouse, *arguments, **settings):
        return self.command("run", "--input", log, "--warehouse", warehouse, *arguments, **settings)

    def leave_nothing_to_the_driver(self):
        """So that a tiny log takes the way of a large one."""

        def lower_limits():
            from recsys_spark.spark import arrays, passes

            passes.MOST_BYTES_ON_DRIVER = arrays.MOST_BYTES_WITH_TASKS = 0

        self.call(lower_limits)

    def read_rows(self, table):
        def read():
            from recsys_spark.storage.tables import read_arrow

            rows = read_arrow(table)
            return rows.sort_by([(rows.column_names[0], "ascending"), ("rank", "ascending")]).to_pylist()

        return self.call(read)

    def sql(self, statement):
        def query():
            from recsys_spark.spark.session import current_session

            return [row.asDict() for row in current_session().sql(statement).collect()]

        return self.call(query)


@contextmanager
def remote_driver(folder, environment, launcher=(sys.executable,)):
    log = folder / "driver.log"
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{short}/socket")
        server.listen()
        with running(*launcher, HERE / "driver.py", f"{short}/socket", log=log, env=environment, cwd=folder) as process:
            wait_until(lambda: select.select([server], [], [], 0.1)[0], process)
            with Connection(server.accept()[0].detach()) as connection:
                yield Remote(connection, log)
