"""python s3_server.py PORT, in moto's environment: S3 on loopback."""

import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, run_simple

s3, one_at_a_time = create_backend_app("s3"), threading.Lock()


def application(environ, start_response):
    """S3 checks a PUT's condition and stores the object in one step. moto takes two."""
    with one_at_a_time:
        return s3(environ, start_response)


class Handler(WSGIRequestHandler):
    def handle_expect_100(self):
        """Werkzeug answers too, and a second "100 Continue" confuses clients."""
        return True


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=True, request_handler=Handler)
