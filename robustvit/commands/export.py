"""`robustvit export`: a checkpoint as a file, a folder for its library, or a phone app."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from robustvit.config.flags import call_with_flags
from robustvit.export.request import Request


def run(argv: list[str]) -> None:
    request = call_with_flags(Request, argv, "export")
    from robustvit.export.job import export

    export(request)
    if request.serve and not request.dry_run:
        # On a free port that only this machine can reach.
        handler = partial(SimpleHTTPRequestHandler, directory=str(request.target))
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            print(f"The app is at http://127.0.0.1:{server.server_port}/ until Ctrl-C", flush=True)
            server.serve_forever()
