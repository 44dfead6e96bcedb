"""The loop of a server that answers whether an engine's own loader takes a checkpoint.

Each line of standard input is {"folder", "ranks", "gpu"}, where "gpu" is a compute capability such as 90. Each answer
is a line with "error", which is what the loader raised or null, and "problems", the faults that it let pass.
"""

import gc
import json
import multiprocessing
import os
import sys
import traceback

FORKING = multiprocessing.get_context("fork")


def work(load, pipe):
    while True:
        arguments = pipe.recv()
        try:
            report = load(*arguments)
        except BaseException as error:  # Stubs raise these, so that no engine catches them.
            traceback.print_exc()
            report = {"error": f"{type(error).__name__}: {error}", "problems": []}
        pipe.send(json.dumps(report, default=str))


class Loads:
    """Importing an engine is slow and loading a model changes its global state, so loads take place in forks."""

    def __init__(self, load, prepare, kind_of):
        self.load, self.prepare, self.kind_of = load, prepare, kind_of
        self.fork = self.pipe = self.kind = None

    def end_fork(self):
        if self.fork:
            self.fork.kill()
            self.fork.join()
        self.fork = None

    def start_fork(self, folder):
        self.end_fork()
        self.prepare(folder)
        gc.freeze()  # A collection in the fork would copy every page that holds an object.
        self.pipe, theirs = FORKING.Pipe()
        self.fork = FORKING.Process(target=work, args=(self.load, theirs), daemon=True)
        self.fork.start()
        theirs.close()

    def of_rank(self, request, rank):
        kind = self.kind_of(request)
        if not self.fork or kind is None or kind != self.kind:
            self.start_fork(request["folder"])
        self.kind = kind
        self.pipe.send((request["folder"], request["gpu"], request["ranks"], rank))
        try:
            return json.loads(self.pipe.recv())
        except EOFError:
            self.end_fork()
            return {"error": "the loader crashed", "problems": []}

    def answer(self, request):
        """The report of the first rank that has a fault, or else of the last."""
        for rank in range(request["ranks"]):
            report = self.of_rank(request, rank)
            if report["error"] or report["problems"]:
                break
        return report


def take_standard_output():
    """Call this before importing the engine, whose libraries would print among the answers."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return answers


def serve(answers, load, prepare=lambda folder: None, kind_of=lambda request: None):
    """load(folder, gpu, ranks, rank) gives one rank's report. prepare(folder) may import what later forks share.

    Each load has a fork of its own, unless kind_of(request) is not None and is what it was for the load before.
    """
    loads = Loads(load, prepare, kind_of)
    for line in sys.stdin:
        print(json.dumps(loads.answer(json.loads(line))), file=answers, flush=True)
    loads.end_fork()
