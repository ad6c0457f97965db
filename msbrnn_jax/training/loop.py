"""The training loop of every network: resuming, logging, validation and checkpoints."""

import logging
import math
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from msbrnn_jax.errors import DivergedError, InputError, Terminated
from msbrnn_jax.models.types import Variables
from msbrnn_jax.runtime import hosts
from msbrnn_jax.runtime.progress import progress
from msbrnn_jax.runtime.signals import termination_deferred
from msbrnn_jax.training.checkpoints import Checkpoints
from msbrnn_jax.training.curves import Curves
from msbrnn_jax.training.jobs import Job
from msbrnn_jax.training.step import State, Trainer, count_steps

log = logging.getLogger(__name__)


LOG_EVERY = 10
VALIDATIONS = 10


class _Best(NamedTuple):
    """The best validation score so far, and the latest variables that were level with it."""

    score: float
    step: int
    variables: Variables


def fit(job: Job, checkpoints: Checkpoints, logs: Path) -> Variables:
    """Train from the latest checkpoint, if there is one, to the end.

    Args:
        job: What to train.
        checkpoints: Where its state is kept. Every host must see the same folder.
        logs: The folder for its learning curves.

    Returns:
        The latest variables that scored within a standard error of the best on validation,
        and no worse than a trained start.

    Raises:
        DivergedError: The loss or the variables are no longer finite.
        Terminated: SIGTERM came, and the state is saved.
    """
    steps = count_steps(job.schedule, job.windows.per_epoch)
    if not job.schedule.steps and steps == job.schedule.min_steps:
        log.info("%s takes its min_steps, %d, which is more than its epochs.", job.name, steps)
    trainer = Trainer(job.objective, job.schedule, steps, job.seed, job.prepare)
    done, restored, best = _resume(job, trainer, checkpoints)
    state = trainer.replicas.copy(restored)
    # Random weights can score well by luck on a small split, so they never compete.
    start_score = (
        job.validator.score(job.start) if job.validator and job.starts_trained else -np.inf
    )
    if best and best.step == 0:
        best = best._replace(score=start_score)
    validate_every = math.ceil(steps / VALIDATIONS)

    def fetch[T](values: T, step: int) -> T:
        """Some of the devices' values, on the host, if they are finite."""
        return _check_finite(trainer.replicas.first(values), job, step, checkpoints)

    def stop_and_save_wanted() -> list[bool]:
        return [terminating.is_set(), time.monotonic() - saved_at >= job.schedule.checkpoint_s]

    def save(step: int, values: Any, wait: bool) -> None:
        curves.save()
        checkpoints.save(step, values)
        if wait:
            checkpoints.wait()

    losses, saved_at = [], time.monotonic()
    with (
        Curves(logs, done) as curves,
        termination_deferred() as terminating,
        checkpoints,
        progress(job.name, steps, "steps", done) as bar,
    ):
        batches = job.windows.batches(job.schedule.batch, range(done, steps), job.seed)
        for step, batch in enumerate(batches, done + 1):
            state, loss = trainer.step(state, batch, step)
            losses.append(loss)
            is_log_step = step % LOG_EVERY == 0 or step == steps
            if is_log_step:
                mean_loss = float(np.mean(fetch(losses, step)))
                curves.add("loss", mean_loss, step)
                bar.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
                losses.clear()
            is_validation_step = step >= validate_every and (steps - step) % validate_every == 0
            if job.validator and best and is_validation_step:
                variables = fetch(state.variables, step)
                score = job.validator.score(variables)
                curves.add(f"validation_{job.validator.metric}", score, step)
                # Later weights have had a lower learning rate, and so carry over more steadily.
                if score >= max(best.score - job.validator.standard_error, start_score):
                    best = _Best(max(score, best.score), step, variables)
            # Hosts must save and stop at the same step, and asking one another takes a moment.
            if jax.process_count() == 1 or is_log_step:
                stop, save_due = map(bool, np.any(hosts.all_gather(stop_and_save_wanted), 0))
                if stop or (save_due and step < steps):
                    fetch(losses, step)
                    # The others wait here, and not in a collective, which would give up on it.
                    hosts.run_on_leader(partial(save, step, (fetch(state, step), best), stop))
                    saved_at = time.monotonic()
                if stop:
                    raise Terminated(f"Saved step {step} of {job.name}.")
            bar.update()
        hosts.run_on_leader(checkpoints.wait)

    if job.validator and best:
        metric, _, error = job.validator
        message = "Kept step %d of %d. The best validation %s was %.1f, give or take %.1f."
        log.info(message, best.step, steps, metric, best.score, error)
        return best.variables
    return restored.variables if done == steps else fetch(state.variables, steps)


def _resume(
    job: Job, trainer: Trainer, checkpoints: Checkpoints
) -> tuple[int, State, _Best | None]:
    """The steps that are done, the state after them, and the best variables if they are sought."""
    done, *others = hosts.all_gather(checkpoints.latest_step)
    if any(step != done for step in others):
        raise InputError(f"Not all hosts see {checkpoints.folder}: they must share the workdir.")
    best = _Best(-np.inf, 0, job.start) if job.validator else None
    state, best = checkpoints.restore((trainer.start(job.start), best))
    return done, state, best


def _check_finite[T](values: T, job: Job, step: int, checkpoints: Checkpoints) -> T:
    if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        return values
    checkpoints.wait()
    kept = checkpoints.latest_step()
    note = f"The checkpoint of step {kept} is kept in {checkpoints.folder}. " if kept else ""
    raise DivergedError(
        f"Training of {job.name} turned non-finite by step {step}. {note}"
        "Start a new run with a lower learning_rate."
    )
