"""The loop of a server that answers whether an engine's own loader takes a checkpoint.

Each line of standard input is {"folder", "ranks", "gpu"}, where "gpu" is a compute capability such as 90. Each answer is
a line with "error", which is what the loader raised or null, and "problems", the faults that it let pass.
"""

import gc
import json
import os
import sys
import traceback


def answer_in_child(load, request, rank):
    """Importing an engine is slow and loading a model changes its global state, so each load has a fork of its own."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            report = load(request["folder"], request["gpu"], request["ranks"], rank)
        except BaseException as error:  # The child must never return into the server's loop.
            traceback.print_exc()
            report = {"error": f"{type(error).__name__}: {error}", "problems": []}
        with os.fdopen(writing, "w") as pipe:
            json.dump(report, pipe, default=str)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return json.loads(text) if status == 0 else {"error": f"the loader exited with {status}", "problems": []}


def answer(load, request):
    """The report of the first rank that has a fault, or else of the last."""
    for rank in range(request["ranks"]):
        report = answer_in_child(load, request, rank)
        if report["error"] or report["problems"]:
            break
    return report


def take_standard_output():
    """Call this before importing the engine, whose libraries would print among the answers."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return answers


def serve(answers, load, prepare=lambda folder: None):
    """load(folder, gpu, ranks, rank) gives one rank's report. prepare(folder) may import what later forks share."""
    for line in sys.stdin:
        request = json.loads(line)
        prepare(request["folder"])
        gc.freeze()  # A collection in the child would copy every page that holds an object.
        print(json.dumps(answer(load, request)), file=answers, flush=True)
