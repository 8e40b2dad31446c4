"""A user's own losses, agent and schedule."""

import jax.numpy as jnp
import optax

import holdover


def huber(nets, batch, key, delta=1.0):
    errors = nets.q(batch.observation, batch.action) - nets.td_target(batch, key)
    return optax.huber_loss(errors, delta=delta).sum(0), {"td_error": abs(errors).mean(0)}


def pull_to(nets, batch, key, value):
    return ((nets.q(batch.observation, batch.action) - value) ** 2).sum(0), {}


def averaged(nets, batch, key):
    return nets.q(batch.observation, batch.action).mean(), {}


def logs_step(nets, batch, key):
    return nets.q(batch.observation, batch.action)[0], {"step": batch.reward}


def broken(nets, batch, key):
    return batch.rewards, {}


def three_critics(**settings):
    return holdover.rl.td3(critics=3, **settings)


def halving(base_lr, every):
    return lambda step: base_lr * 0.5 ** jnp.floor(step / every)
