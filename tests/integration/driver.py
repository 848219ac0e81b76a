"""One Spark driver that serves many commands, since starting a JVM costs more than any of them.

Run as a script, it calls the functions that arrive on a socket. It imports nothing else from the checkout.
"""

import io
import pickle
import socket
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection


def run_command(arguments):
    from recsys_spark.cli import main

    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main(arguments)
    return status, out.getvalue(), err.getvalue()


def serve(connection):
    while request := pickle.loads(connection.recv_bytes()):
        try:
            connection.send((True, request() if callable(request) else run_command(request)))
        except Exception:
            connection.send((False, traceback.format_exc()))


if __name__ == "__main__":
    client = socket.socket(socket.AF_UNIX)
    client.connect(sys.argv[1])
    serve(Connection(client.detach()))
