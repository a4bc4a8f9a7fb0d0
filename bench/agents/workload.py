"""The engine workload, the same in every system: an instant scripted model, and a tool that returns 1 KB.

A program takes its store, then cases as AGENTSxSTEPS, and prints the seconds that each case took. The clock runs from
the first model call to the last, once every agent has started, so it leaves out what a system spends on starting one.
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

WARM_UP = "1x10"


def kilobyte(step):
    return f"{step:01024}"


class Case:
    def __init__(self, name):
        self.name = name
        self.agents, self.steps = map(int, name.split("x"))
        self.asked, self.results = [], []
        self._everyone = threading.Barrier(self.agents)

    def ask(self, step):
        """Note a model call, and return whether its reply calls the tool."""
        self.asked.append(time.perf_counter())
        return step < self.steps

    def ask_in_thread(self, step):
        if step == 0:
            self._everyone.wait(120)
        return self.ask(step)

    def fetch(self, step):
        self.results.append(step)
        return kilobyte(step)

    def in_threads(self, agent):
        with ThreadPoolExecutor(self.agents) as pool:
            list(pool.map(lambda _: agent(), range(self.agents)))

    def seconds(self):
        assert sorted(self.results) == sorted([*range(self.steps)] * self.agents), "a call was lost or repeated"
        assert len(self.asked) == self.agents * (self.steps + 1)
        return max(self.asked) - min(self.asked)


def report(play):
    cases = [Case(name) for name in (WARM_UP, *sys.argv[2:])]
    for case in cases:
        play(case)
    print(json.dumps([case.seconds() for case in cases[1:]]))
