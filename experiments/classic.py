"""Our defaults beside stable-baselines3's, at equal steps, on Gymnasium's small environments."""

import gymnasium
import record
import torch
from gymnasium.spaces import Tuple
from gymnasium.wrappers import FlattenObservation

# The steps of training, which are whole rollouts of both libraries, and the episodes scored.
ENVIRONMENTS = {
    "Acrobot-v1": (102_400, 40),
    "MountainCar-v0": (40_960, 10),
    "CartPole-v1": (20_480, 5),
    "FrozenLake-v1": (20_480, 100),
    "Blackjack-v1": (20_480, 2000),
    "Pendulum-v1": (40_960, 10),
    "MountainCarContinuous-v0": (40_960, 3),
    "CliffWalking-v1": (40_960, 1),
    "Taxi-v4": (40_960, 10),
}
STEPS = {name: steps for name, (steps, _) in ENVIRONMENTS.items()}
FIRST_TEST_SEED, LONGEST = 1000, 200


def ours(flags, name, seed):
    run = record.train(flags, f"classic-{name}", name, seed, STEPS[name])
    agent = run.policy.agent()
    return lambda seen, info: agent.act(seen, mask=info.get("action_mask"))


def peer(flags, name, seed):
    from stable_baselines3 import PPO

    env = gymnasium.make(name)
    flat = FlattenObservation(env) if isinstance(env.observation_space, Tuple) else None
    short = {"n_steps": 64, "n_epochs": 1} if flags.quick else {}
    model = PPO("MlpPolicy", flat or env, seed=seed, device="cpu", **short)
    model.learn(1 if flags.quick else STEPS[name])

    def act(seen, _):
        action = model.predict(flat.observation(seen) if flat else seen, deterministic=True)[0]
        return action if action.shape else action.item()

    return act


def at_random(flags, name, seed):
    space = gymnasium.make(name).action_space
    space.seed(seed)
    return lambda *_: space.sample()


def score(flags, name, act):
    """Return the mean return of whole episodes, from the same starts for every side."""
    limit = gymnasium.spec(name).max_episode_steps or LONGEST
    env, total = gymnasium.make(name, max_episode_steps=limit), 0.0
    episodes = 1 if flags.quick else ENVIRONMENTS[name][1]
    for episode in range(episodes):
        (seen, info), endings = env.reset(seed=FIRST_TEST_SEED + episode), ()
        while not any(endings):
            seen, reward, *endings, info = env.step(act(seen, info))
            total += float(reward)
    return total / episodes


SIDES = {"ours": ours, "SB3": peer, "random": at_random}


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("environments", nargs="*", default=list(STEPS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    flags = parser.parse_args(words)
    torch.set_num_threads(flags.threads)
    jobs = {
        f"{name}, {side}, seed {seed}": (name, side, seed)
        for name in flags.environments
        for side in flags.sides
        for seed in flags.seeds[: 1 if side == "random" else None]
    }
    for key in record.missing(flags, "classic", jobs):
        name, side, seed = jobs[key]
        entry = {"steps": STEPS[name], "return": score(flags, name, SIDES[side](flags, name, seed))}
        record.save(flags, "classic", {key: entry}, "stable-baselines3" if side == "SB3" else None)
    results = record.load(flags, "classic")

    def cell(start):
        return ", ".join(f"{e['return']:.4g}" for x, e in results.items() if x.startswith(start))

    rows = [[x, STEPS[x], *(cell(f"{x}, {side},") for side in SIDES)] for x in flags.environments]
    record.print_table(["environment", "steps", *SIDES], rows)


if __name__ == "__main__":
    main()
