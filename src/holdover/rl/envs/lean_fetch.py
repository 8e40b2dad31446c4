"""A faster `step` for gymnasium-robotics' four Fetch tasks, which gives the same bits.

The library looks every joint and site up by name, in every step, while it holds the interpreter's
lock. This looks them up once, and then steps the library's own model.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence

from holdover.rl.envs.environments import layers_of

_PACKAGE = "gymnasium_robotics.envs.fetch."
_STOCK = [f"MujocoFetch{task}Env" for task in ("Reach", "Push", "Slide", "PickAndPlace")]
_REPLACED = (
    "step",
    "_set_action",
    "_mujoco_step",
    "_step_callback",
    "_get_obs",
    "generate_mujoco_observations",
)
_LONGEST_MOVE = 0.05  # In metres, for an action of 1.
_POINTING_DOWN = np.array([1.0, 0.0, 1.0, 0.0])
_GIMBAL_LOCK = 4 * np.finfo(float).eps
_PROBE_STEPS = 12  # The gripper is pushing the object by then.


class LeanFetch(gym.Wrapper):
    """Replaces only `step`. It reads the task's settings each time, since they may change."""

    env: Any

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        model = env.model
        fingers = [model.joint(f"robot0:{side}_gripper_finger_joint") for side in "rl"]
        self._finger_positions = np.concatenate([joint.qposadr for joint in fingers])
        self._finger_speeds = np.concatenate([joint.dofadr for joint in fingers])
        self._actuated = model.jnt_qposadr[model.actuator_trnid[:, 0]]
        self._hand, self._grip = model.body("robot0:gripper_link").id, model.site("robot0:grip").id
        self._object = model.site("object0").id if env.has_object else None

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The task's own, since `gym.make(env.spec)` would put this wrapper on the outside."""
        return self.env.spec

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], Any, Any, Any, dict[str, Any]]:
        env = self.env
        if np.shape(action) != env.action_space.shape:
            raise ValueError(f"an action has shape (4,), not {np.shape(action)}")
        self._simulate(np.clip(action, env.action_space.low, env.action_space.high))
        observation = self._observe()
        achieved = observation["achieved_goal"]
        info = {"is_success": env._is_success(achieved, env.goal)}
        rules = env.compute_reward, env.compute_terminated, env.compute_truncated
        reward, terminated, truncated = (rule(achieved, env.goal, info) for rule in rules)
        return observation, reward, terminated, truncated, info

    def _simulate(self, action: np.ndarray) -> None:
        import mujoco  # Importing it before an environment exists would fix how it renders.

        env, data = self.env, self.env.data
        data.ctrl[:] = data.qpos[self._actuated] + (0.0 if env.block_gripper else action[3])
        data.mocap_pos[0] = data.xpos[self._hand] + action[:3] * _LONGEST_MOVE
        data.mocap_quat[0] = data.xquat[self._hand] + _POINTING_DOWN
        mujoco.mj_step(env.model, data, env.n_substeps)
        if env.block_gripper:
            data.qpos[self._finger_positions] = 0.0
            mujoco.mj_forward(env.model, data)

    def _observe(self) -> dict[str, np.ndarray]:
        data, dt = self.env.data, self.env.dt
        grip, grip_move = data.site_xpos[self._grip], self._velocities(self._grip)[0] * dt
        fingers = data.qpos[self._finger_positions]
        finger_move = data.qvel[self._finger_speeds] * dt
        achieved, parts = grip, [grip, fingers, grip_move, finger_move]
        if self._object is not None:
            achieved = data.site_xpos[self._object]
            linear, angular = self._velocities(self._object)
            angles = euler_angles(data.site_xmat[self._object])
            object_moves = linear * dt - grip_move, angular * dt
            parts[1:2] = achieved, achieved - grip, fingers, angles, *object_moves
        return {
            "observation": np.concatenate(parts),
            "achieved_goal": achieved.copy(),
            "desired_goal": self.env.goal.copy(),
        }

    def _velocities(self, site: int) -> tuple[np.ndarray, np.ndarray]:
        """A site's linear and angular velocity."""
        import mujoco

        model, data = self.env.model, self.env.data
        linear, angular = np.zeros((3, model.nv)), np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, linear, angular, site)
        return linear @ data.qvel, angular @ data.qvel


def euler_angles(rotation: np.ndarray) -> list[float]:
    """The angles about x, y and z whose rotations, multiplied in that order, give this matrix."""
    xx, xy, xz, yx, yy, yz, _, _, zz = rotation.tolist()
    cos_y = math.sqrt(zz * zz + yz * yz)
    # The library uses NumPy's arctan2, whose last bit differs from `math`'s on some processors.
    about_y = -np.arctan2(-xz, cos_y)
    if cos_y > _GIMBAL_LOCK:
        return [-np.arctan2(yz, zz), about_y, -np.arctan2(xy, xx)]
    return [0.0, about_y, -np.arctan2(-yx, yy)]


def with_lean_step(env: gym.Env) -> gym.Env:
    """Puts `LeanFetch` beneath all wrappers of a stock Fetch task, if it passes a probe there."""
    *wrappers, bare = layers_of(env)
    if _obstacle(env) or (lean := _probed(bare)) is None:
        return env
    if not wrappers:
        return lean
    wrappers[-1].env = lean
    return env


def why_not_lean(env: gym.Env) -> str | None:
    """Why a Fetch task that `with_lean_step` has seen kept the library's step, if it did."""
    *wrappers, bare = layers_of(env)
    is_fetch = any(kind.__module__.startswith(_PACKAGE) for kind in type(bare).__mro__)
    if not is_fetch or any(isinstance(wrapper, LeanFetch) for wrapper in wrappers):
        return None
    return _obstacle(env) or "this release of gymnasium-robotics steps in another way"


def _obstacle(env: gym.Env) -> str | None:
    *wrappers, bare = layers_of(env)
    if not _is_stock(bare):
        return f"{type(bare).__name__} is not a stock Fetch task as the library makes it"
    if wrappers and not type(wrappers[-1]).__module__.startswith("gymnasium.wrappers"):
        return f"{type(wrappers[-1]).__name__} may expect the bare task right beneath it"
    return "it renders to a window" if bare.render_mode == "human" else None


def _is_stock(env: gym.Env) -> bool:
    kind = type(env)
    is_patched = any(callable(getattr(kind, name, None)) for name in vars(env))
    is_patched |= any(_is_foreign(getattr(kind, name)) for name in _REPLACED if hasattr(kind, name))
    return kind.__module__.startswith(_PACKAGE) and kind.__name__ in _STOCK and not is_patched


def _is_foreign(method: Any) -> bool:
    """Asks where a function was written, since `functools.wraps` copies its `__module__`."""
    written_in = getattr(method, "__globals__", {}).get("__name__", "")
    return not written_in.startswith("gymnasium_robotics.")


def _probed(env: gym.Env) -> LeanFetch | None:
    try:
        lean = LeanFetch(env)
        is_same = data_equivalence(_probe(lean), _probe(env), exact=True)
    except (AttributeError, LookupError, TypeError, ValueError):  # A release may differ in any way.
        return None
    return lean if is_same else None


def _probe(env: gym.Env) -> list[Any]:
    """The gripper heads for the object, with actions past their bounds, and opens and closes."""
    steps: list[Any] = [env.reset(seed=0)]
    for step in range(_PROBE_STEPS):
        seen = steps[-1][0]
        way = seen["achieved_goal"] - seen["observation"][:3] + 0.01
        steps.append(env.step(np.array([*(30 * way), math.cos(step)], np.float32)))
    return steps
