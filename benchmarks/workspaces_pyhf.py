"""The peers of `workspaces.py` that run pyhf's own likelihood."""

import logging
import signal
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pyhf

SECONDS = 1.5
LONGEST_FIT = {"numpy": 4.0, "jax": 12.0}
NEWTON_STEPS = 6
# How many toys are stepped at once; the better choice counts.
VMAP_BATCHES = {"small": (1024, 16384), "large": (2, 8)}

# pyhf logs a whole covariance matrix for every failed fit.
logging.getLogger("pyhf").setLevel(logging.CRITICAL)


class Rate(NamedTuple):
    per_second: float
    note: str

    def __str__(self):
        figure = f"{self.per_second:,.{0 if self.per_second >= 100 else 2}f}"
        return f"{figure if self.per_second else '-':>12}  {self.note}"


NO_JAX = Rate(0.0, "skipped: jax is absent; install topstat[benchmark]")


def model_and_toys(workspace, toys):
    ours = workspace.model()
    data = ours.generate(ours.parameters.start, toys, np.random.default_rng(1))
    return pyhf.Workspace(workspace.spec, validate=False).model(validate=False), data


def give_up(*_):
    raise TimeoutError


def minuit_rate(workspace, backend):
    """Minuit at its quickest strategy, and with jax's gradient where there is one."""
    if backend == "jax" and not find_spec("jax"):
        return NO_JAX
    pyhf.set_backend(backend, pyhf.optimize.minuit_optimizer(strategy=0), precision="64b")
    model, toys = model_and_toys(workspace, 5000)
    if backend == "jax":
        # One call of the objective compiles it.
        with suppress(pyhf.exceptions.FailedMinimization):
            pyhf.infer.mle.fit(toys[0], model, maxiter=1)
    signal.signal(signal.SIGPROF, give_up)
    start, valid = time.process_time(), []
    try:
        while time.process_time() - start < SECONDS and len(valid) < len(toys):
            signal.setitimer(signal.ITIMER_PROF, LONGEST_FIT[backend])
            try:
                pyhf.infer.mle.fit(toys[len(valid)], model, return_uncertainties=True)
                valid.append(True)
            except pyhf.exceptions.FailedMinimization:
                valid.append(False)
    except TimeoutError:
        return Rate(1 / LONGEST_FIT[backend], "at most: a fit was stopped")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = time.process_time() - start
    return Rate(len(valid) / seconds, f"{len(valid)} toys, {np.mean(valid):.0%} valid")


def vmap_rate(workspace):
    """A fit counts as six plain Newton steps, with no bounds, line search or convergence test."""
    if not find_spec("jax"):
        return NO_JAX
    import jax

    pyhf.set_backend("jax", precision="64b")
    model, toys = model_and_toys(workspace, max(VMAP_BATCHES["small"]))

    def twice_nll(x, data):
        return -2 * model.logpdf(x, data)[0]

    def step(x, data):
        hessian, gradient = jax.hessian(twice_nll)(x, data), jax.grad(twice_nll)(x, data)
        return x - jax.numpy.linalg.solve(hessian, gradient)

    steps, rates = jax.jit(jax.vmap(step)), []
    for batch in VMAP_BATCHES["small" if model.config.npars < 10 else "large"]:
        x = jax.numpy.tile(jax.numpy.array(model.config.suggested_init()), (batch, 1))
        data = jax.numpy.array(toys[:batch])
        steps(x, data).block_until_ready()
        start, calls = time.process_time(), 0
        while time.process_time() - start < SECONDS:
            steps(x, data).block_until_ready()
            calls += 1
        seconds = time.process_time() - start
        rates.append(Rate(calls * batch / NEWTON_STEPS / seconds, f"{batch} toys at once"))
    return max(rates)
