"""A service that OpenTelemetry instruments, with its spans kept in memory. It prints its port.

GET /produce makes a producer's span, and gives its context in W3C's and X-Ray's forms.
GET /spans lists the spans that have ended. A POST is a delivery.
"""

import json
from wsgiref.simple_server import make_server

from opentelemetry import propagate, trace
from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware
from opentelemetry.propagators.aws import AwsXRayPropagator
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

exporter = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
propagate.set_global_textmap(
    CompositePropagator([AwsXRayPropagator(), TraceContextTextMapPropagator()]))


def produce():
    carrier = {}
    with trace.get_tracer("producer").start_as_current_span("send", kind=trace.SpanKind.PRODUCER):
        propagate.inject(carrier)
    return carrier


def list_spans():
    return [{"kind": span.kind.name, "trace": span.context.trace_id, "id": span.context.span_id,
             "parent": span.parent and span.parent.span_id,
             "state": span.context.trace_state.to_header()}
            for span in exporter.get_finished_spans()]


@OpenTelemetryMiddleware
def receive(environ, start_response):
    environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    start_response("200 OK", [])
    return [b""]


def serve(environ, start_response):
    if environ["REQUEST_METHOD"] == "POST":
        return receive(environ, start_response)
    start_response("200 OK", [])
    return [json.dumps(produce() if environ["PATH_INFO"] == "/produce" else list_spans()).encode()]


server = make_server("127.0.0.1", 0, serve)
print("port", server.server_port, flush=True)
server.serve_forever()
