"""moto, answering one call at a time: moto_in_turn.py PORT

Its queues are not safe under threads: of two deletes at once, one can undo the other.
"""

import sys
import threading

from moto.server import DomainDispatcherApplication, create_backend_app
from moto.sqs import models
from werkzeug.serving import run_simple

turn = threading.Condition()
moto = DomainDispatcherApplication(create_backend_app)

# A long poll waits on its queue's condition. With this one, it gives up its turn meanwhile.
models.Condition = lambda: turn


def in_turn(environ, start_response):
    with turn:
        return moto(environ, start_response)


run_simple("127.0.0.1", int(sys.argv[1]), in_turn, threaded=True)
