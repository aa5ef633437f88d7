"""A plug-in strategy: the median of the workers' mean gradients, which one bad split cannot sway.

A package offers it as `guagua.nn.strategy=median` with this in its pyproject.toml:

    [project.entry-points."guagua_py.strategies"]
    median = "median_strategy:Median"
"""

import numpy as np

from nn.strategies import Contribution, Merged, TrainingMaster, TrainingWorker


class MedianWorker(TrainingWorker):
    def work(self, weights, shared):
        return Contribution(self.learner.gradient(weights))


class Median(TrainingMaster):
    def make_worker(self, learner):
        return MedianWorker(learner)

    def merge(self, descent, iteration, last, contributions):
        means = [one.vector / one.weight for one in contributions if one.weight]
        if not means:
            return last
        gradient = np.median(means, axis=0)
        return Merged(*descent.step(last.weights, gradient, 1, last.state, iteration))
