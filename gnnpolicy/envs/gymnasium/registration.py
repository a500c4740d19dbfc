"""Register the built-in bodies with Gymnasium, as `gnnpolicy/centipede-6-v0` and so on."""

import gymnasium

_BODIES = [
    *(f"centipede-{legs}" for legs in (3, 4, 5, 6, 7, 8, 10, 12, 14, 20, 30, 40, 50)),
    *(f"centipede-{legs}-crippled" for legs in (6, 8, 10, 12, 14)),
    *(f"snake-{links}" for links in (*range(3, 11), 20, 40)),
    *(f"reacher-{links}" for links in range(1, 9)),
    *(f"pendulum-{poles}" for poles in range(1, 8)),
    *(f"walker-{kind}" for kind in ("hopper", "halfhumanoid", "ostrich", "horse", "wolf")),
]


def register() -> None:
    """Register the sizes that the NerveNet paper has. Nothing is imported until one is made."""
    for body in _BODIES:
        gymnasium.register(
            f"gnnpolicy/{body}-v0",
            "gnnpolicy.deploy.make_env:BodyEnv",
            vector_entry_point="gnnpolicy.deploy.make_env:BodyVectorEnv",
            kwargs={"body": body},
        )
