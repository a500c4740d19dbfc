"""What a new run takes over from the one that `--init` names."""

from dataclasses import replace
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.feature_choice import feature_names, with_features
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.transfer import inherit
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.runs.migrations import inputs_of, refit
from gnnpolicy.runs.opening import features_for
from gnnpolicy.runs.run import SHIPPED, PolicySource, Run
from gnnpolicy.runs.starting import folder_of, open_start

_INHERITED = ("network.", "body.", "task.", "sensors")
# `make_task` gives the task only to bodies that it suits, and the user's terms are not stored.
_NOT_INHERITED = ("task.name", "task.own_weights", "task.random.redraw")
_NOISE = "network.log_std"
_FREE = (_NOISE, "network.drop_features", "network.own_features")


def open_earlier(
    init: PolicySource | None, given: dict[str, Any], code: UserCode
) -> tuple[Run | None, dict[str, Any]]:
    """Return that run, and the settings that carry over unless the caller changes them."""
    if init is None:
        return None, {}
    folder = folder_of(init)
    earlier = open_start(init, replace(code, features=features_for(folder, code.features)))
    stored = settings.of(earlier.config)
    shape = {key: stored[key] for key in stored if key.startswith("network.") and key not in _FREE}
    owner = f"The network of {folder}"
    settings.refuse_changes(shape, given, owner, "Leave it out, or drop --init.")
    for key in _NOT_INHERITED:
        del stored[key]
    return earlier, {key: value for key, value in stored.items() if key.startswith(_INHERITED)}


def take_weights(run: Run, earlier: Run, given: dict[str, Any], code: UserCode) -> None:
    """Copy the networks' weights. The learned action noise comes too, unless another is set."""
    log_std = run.config.network.log_std
    if _NOISE in given or log_std != earlier.config.network.log_std:
        for actor in getattr(earlier.policy.actor, "sides", [earlier.policy.actor]):
            if hasattr(actor, "fix_noise"):  # whose weights hold the change from its first noise
                actor.fix_noise(earlier.config.network.log_std)
            elif actor.log_std is not None:
                actor.log_std.detach().fill_(log_std)
    for new, old in zip(run.networks(), _refitted(earlier, run, code), strict=True):
        inherit(new, old)
    run.init = earlier.path.name if earlier.path.parent == SHIPPED else str(earlier.path)


def _refitted(earlier: Run, run: Run, code: UserCode) -> tuple[Actor, Critic]:
    """Return the earlier networks on the new run's features. An added one has no weight yet."""
    config, model_spec, networks = (
        earlier.config.network,
        earlier.policy.model_spec,
        earlier.networks(),
    )
    other = with_features(config, feature_names(run.config.network))
    if model_spec.environment or inputs_of(other) == inputs_of(config):
        return networks
    if model_spec.network:
        raise Error("A network of your own cannot change its features. Keep them, or drop --init.")
    fitted = make_networks(other, model_spec, run.config.seed, code)
    for new, old in zip(fitted, networks, strict=True):
        new.load_state_dict(refit(old.state_dict(), inputs_of(config), inputs_of(other)))
    return fitted
