"""A web server and an S3 server on loopback, which can be told to answer wrongly."""

import logging
import threading
from contextlib import contextmanager
from http import HTTPStatus
from types import SimpleNamespace

from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request, Response


@contextmanager
def serving(application):
    """Logs each request, and answers with the error that `fault` gives for it, if any.

    `fault` gives a status, or a status and S3's name for it. `edit` may change the request.
    """
    state = SimpleNamespace()

    def reset():
        state.requests, state.edit = [], lambda environ: None
        state.fault = lambda method, path: None

    def faulty(environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        state.requests.append((method, path, environ["QUERY_STRING"]))
        if (fault := state.edit(environ) or state.fault(method, path)) is None:
            return application(environ, start_response)
        status, code = fault if isinstance(fault, tuple) else (fault, HTTPStatus(fault).phrase)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return Response(body, status, mimetype="application/xml")(environ, start_response)

    reset()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server("127.0.0.1", 0, faulty, threaded=True)
    thread = threading.Thread(target=listener.serve_forever, args=(0.01,))
    thread.start()
    state.reset, state.address = reset, f"127.0.0.1:{listener.server_port}"
    try:
        yield state
    finally:
        listener.shutdown()
        thread.join()
        listener.server_close()


def static_files(folder):
    """Serves files with ETags and ranges, and has no index pages."""

    @Request.application
    def application(request):
        return send_from_directory(folder, request.path.lstrip("/"), request.environ)

    return application
