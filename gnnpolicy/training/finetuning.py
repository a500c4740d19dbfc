"""What a new run takes over from the one that `--init` names."""

from dataclasses import replace

from gnnpolicy.config import settings
from gnnpolicy.config.settings import Settings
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
# `task_for` gives the task only to bodies that it suits, and the user's terms are not stored.
_NOT_INHERITED = ("task.name", "task.own_weights", "task.random.redraw")
_NOISE = "network.log_std"
_MAY_CHANGE = (_NOISE, "network.drop_features", "network.own_features", "network.goal_size")


def open_earlier(
    init: PolicySource | None, given: Settings, code: UserCode
) -> tuple[Run | None, Settings]:
    """Return that run, and the settings that carry over unless the caller changes them."""
    if init is None:
        return None, {}
    folder = folder_of(init)
    earlier = open_start(init, replace(code, features=features_for(folder, code.features)))
    stored = settings.of(earlier.config)
    network_shape = {
        key: value
        for key, value in stored.items()
        if key.startswith("network.") and key not in _MAY_CHANGE
    }
    owner = f"The network of {folder}, which this run starts from,"
    settings.refuse_changes(network_shape, given, owner, "Leave that setting out.")
    inherited = {
        key: value
        for key, value in stored.items()
        if key.startswith(_INHERITED) and key not in _NOT_INHERITED
    }
    return earlier, inherited


def take_weights(run: Run, earlier: Run, given: Settings, code: UserCode) -> None:
    """Copy the networks' weights. The learned action noise comes too, unless another is set."""
    for network, source in zip(run.networks(), _refitted(earlier, run, code), strict=True):
        inherit(network, source)
    log_std = run.config.network.log_std
    if _NOISE in given or log_std != earlier.config.network.log_std:
        run.policy.actor.set_noise(log_std)
    run.init = earlier.path.name if earlier.path.parent == SHIPPED else str(earlier.path)


def _refitted(earlier: Run, run: Run, code: UserCode) -> tuple[Actor, Critic]:
    """Return the earlier networks on the new run's features. An added one has no weight yet."""
    model_spec = earlier.policy.model_spec
    networks = earlier.networks()
    old_config = earlier.config.network
    new_config = with_features(old_config, feature_names(run.config.network))
    if model_spec.environment or inputs_of(new_config) == inputs_of(old_config):
        return networks
    if model_spec.network or old_config.messages == "flat":
        raise Error("This network cannot change its features. Keep them, or drop --init.")
    refitted = make_networks(new_config, model_spec, run.config.seed, code)
    for network, source in zip(refitted, networks, strict=True):
        weights = refit(source.state_dict(), inputs_of(old_config), inputs_of(new_config))
        network.load_state_dict(weights)
    return refitted
