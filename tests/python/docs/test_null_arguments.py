"""NULL in place of each pointer, for the functions of tenon.h that promise to bear it. The program
is written from the header, so a new function is tested without a word here."""

import re
from pathlib import Path

from commands import CC, COMMAND, ROOT, in_scratch_directory, run  # noqa: F401

HEADER = (ROOT / "include" / "tenon.h").read_text()
# Where the header gives NULL a meaning, by the parameter's name or with its function's.
OPTIONAL = {"strides", "handle", "release", "context", "filter", "stream"}
OPTIONAL |= {f"tenon_model_{f} {p}" for f in ("parse", "load_memory") for p in ("name", "options")}
OPTIONAL |= {"tenon_model_load options", "tenon_instance_set_output tensor"}
OPTIONAL |= {"tenon_value_load_tensors name"}
OBJECTS = ["value", "options", "model", "instance", "port", "bundle", "profile"]

PROGRAM = r"""
#include <stdio.h>
#include <string.h>
#include <tenon.h>

%(objects)s
static int64_t ones[64] = {1};

static void expect_refusal(tenon_status status, const char *call) {
    if (status != TENON_ERROR_TYPE || !strstr(tenon_last_error(), call))
        printf("%%s: %%d, %%s\n", call, status, tenon_last_error());
}

static tenon_status host(void *context, tenon_host_call *call) {
    return TENON_OK;
}

int main(void) {
    if (tenon_value_create(&value) || tenon_options_create(&options) ||
        tenon_value_set_empty(value, TENON_UINT8, 1, ones, NULL) ||
        tenon_model_load("%(model)s", NULL, &model) || tenon_instance_create(model, &instance) ||
        tenon_bundle_create(model, &bundle) || tenon_profile_create(&profile))
        return 1;
    port = tenon_model_input_port(model, 0);
    %(calls)s
}
"""


def functions():
    for result, name, text in re.findall(r"^TENON_API ([^(]*?)(\w+)\(([^)]*)\)", HEADER, re.M):
        parameters = [re.fullmatch(r"\s*(.*?)(\w+)", x, re.S).groups() for x in text.split(",")]
        yield result.strip(), name, [(kind, word) for kind, word in parameters if kind]


def is_pointer(kind):
    return "*" in kind or "_fn" in kind


def valid(kind):
    if found := re.fullmatch(rf"(?:const )?tenon_({'|'.join(OBJECTS)}) \*", kind):
        return found[1]
    if "_fn" in kind:
        return "host" if "host" in kind else "NULL"
    if kind == "const char *":
        return '"x"'
    return "(void *)(int64_t[64]){1}" if is_pointer(kind) else "1"


def calls_with_null(name, parameters, wanted):
    for index, (kind, word) in enumerate(parameters):
        if wanted(kind, word):
            arguments = [valid(other) for other, _ in parameters]
            arguments[index] = "NULL"
            yield f"{name}({', '.join(arguments)})"


def output_of(calls):
    objects = "\n".join(
        f"static {'const ' * (name == 'port')}tenon_{name} *{name};" for name in OBJECTS
    )
    model = ROOT / "examples" / "graphs" / "gelu_tanh.ir"
    Path("main.c").write_text(
        PROGRAM % {"objects": objects, "model": model, "calls": "\n".join(calls)}
    )
    folder = COMMAND.parent
    run(CC, "main.c", f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltenon")
    return run("./a.out")


def test_each_function_with_a_status_reports_null():
    calls = []
    for result, name, parameters in functions():

        def is_needed(kind, word, name=name):
            return is_pointer(kind) and not {word, f"{name} {word}"} & OPTIONAL

        if result == "tenon_status":
            found = calls_with_null(name, parameters, is_needed)
            calls += [f'expect_refusal({call}, "{name}: `");' for call in found]
    assert len(calls) > 90
    assert output_of(calls) == ""


def test_values_and_ports_may_be_null():
    calls = []
    for result, name, parameters in functions():
        if name.startswith(("tenon_value_", "tenon_port_")) and result != "tenon_status":
            found = calls_with_null(name, parameters, lambda kind, _: valid(kind) in OBJECTS)
            calls += [f"{call};" for call in found if "destroy" not in call]
    assert len(calls) > 25
    calls.append('printf("%d %p", tenon_value_kind(NULL), tenon_value_data(NULL));')
    assert output_of(calls) == "0 (nil)"
