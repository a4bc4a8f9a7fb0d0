import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from outlets.receiving import take_log, without_the_extras
from support import backlogs
from support.model import Raw, call, done, sh, write

CHANGE = write("greeting.txt", "hello private world\n")


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def spans_of(receiver):
    requests = map(ExportTraceServiceRequest.FromString, receiver.bodies("/v1/traces"))
    return [span for request in requests for one in request.resource_spans for span in one.scope_spans[0].spans]


def outline(spans, parent=b""):
    children = sorted((span for span in spans if span.parent_span_id == parent), key=lambda s: s.end_time_unix_nano)
    return [(span.name, inner) if (inner := outline(spans, span.span_id)) else span.name for span in children]


def test_a_task_is_one_trace_across_engines_and_holds_none_of_its_text(mutirao, model, receiver):
    model.script(call("private_tool"), sh("printf private; sleep 0.1; false"), CHANGE, done("A private summary."))
    mutirao.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.origin}
    mutirao.run(task="Greet the world in private", permissions={"ask": ["Terminal(printf)"]}, expect=3)
    mutirao("approve", mutirao.approvals()[0]["id"])
    mutirao.work(env={"OTEL_SERVICE_NAME": "night-shift"})

    spans, chat = spans_of(receiver), "chat scripted"
    tools = ("unknown", "terminal", "write_file", "report_done")
    developer = ("invoke_agent developer", [name for tool in tools for name in (chat, f"execute_tool {tool}")])
    reviewer = ("invoke_agent qa-automation", [chat, "execute_tool submit_verdict"])
    assert outline(spans) == [("invoke_workflow task", [developer, reviewer])]
    assert len({span.trace_id for span in spans}) == 1 and len(spans) == 13
    named = {span.name: span for span in spans}
    expected = {"gen_ai.provider.name": "openai", "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    assert expected.items() <= attributes(named[chat]).items()
    failed = named["execute_tool terminal"]
    assert attributes(failed)["error.type"] == "tool_error" and failed.status.code == failed.status.STATUS_CODE_ERROR
    assert failed.end_time_unix_nano - failed.start_time_unix_nano >= 1e8
    assert not any(b"private" in body for _, body in receiver.taken)

    first, last = (
        ExportMetricsServiceRequest.FromString(b).resource_metrics[0] for b in receiver.bodies("/v1/metrics")
    )
    assert [attributes(one.resource)["service.name"] for one in (first, last)] == ["mutirao", "night-shift"]
    points = {metric.name: metric.histogram.data_points for metric in last.scope_metrics[0].metrics}
    tokens = {attributes(point)["gen_ai.token.type"]: point.sum for point in points["gen_ai.client.token.usage"]}
    assert tokens == {"input": 300, "output": 30}
    assert [(point.count, point.sum > 0) for point in points["gen_ai.client.operation.duration"]] == [(3, True)]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "'.[telemetry]'"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
        ({"OTEL_SDK_DISABLED": "TRUE"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"}, ""),
    ],
)
def test_telemetry_that_is_off_loads_nothing_and_says_why_unless_that_was_asked_for(mutirao, receiver, settings, said):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.origin, **settings}
    complaint = mutirao("work", env=env, prepare=without_the_extras).err
    assert said in complaint if said else complaint == ""


@pytest.mark.long
def test_spans_wait_for_a_collector_and_each_task_has_its_own_trace(mutirao, model, receiver):
    backlogs.script_by_title(
        model, {"Add one": [[write("one", "1")]], "Add two": [[call("report_blocked", reason="?")]]}
    )
    mutirao.env |= {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.origin}/v1/traces"}
    receiver.status = 401
    tasks = backlogs.run_backlog(mutirao, "- [ ] Add one\n- [ ] Add two\n", expect=1)
    assert "the collector of traces" in take_log(mutirao)
    receiver.status = 200
    mutirao.work(expect=1)

    spans = spans_of(receiver)
    roots = {attributes(span)["mutirao.task.id"]: span for span in spans if not span.parent_span_id}
    assert {name: attributes(root).get("error.type") for name, root in roots.items()} == {
        tasks["Add one"]["id"]: None,
        tasks["Add two"]["id"]: "blocked",
    }
    assert all(span.trace_id == roots[attributes(span)["mutirao.task.id"]].trace_id for span in spans)
    assert len({span.trace_id for span in spans}) == 2 and not receiver.bodies("/v1/metrics")


@pytest.mark.long
def test_a_failed_request_is_a_failed_span(mutirao, model, receiver):
    model.script(Raw(401))
    mutirao.run(env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.origin}, expect=3)
    assert [(span.name, attributes(span)["error.type"]) for span in spans_of(receiver)] == [
        ("chat scripted", "provider_error")
    ]


@pytest.mark.long
def test_a_leads_turn_is_a_trace(founder, mutirao, receiver):
    mutirao.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.origin
    founder.new()
    ((root, children),) = outline(spans := spans_of(receiver))
    assert root == "invoke_agent creative" and "execute_tool record_brief" in children
    assert len({span.trace_id for span in spans}) == 1 and len(spans) == len(children) + 1
