"""`play`: a robot in real time in a browser, to steer and to shove."""

import logging
import math
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gnnpolicy.config import settings
from gnnpolicy.errors import require
from gnnpolicy.processors import torch_threads
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.runs.opening import as_policy, load_run
from gnnpolicy.runs.policy import Policy
from gnnpolicy.runs.run import SHIPPED, PolicySource, Run
from gnnpolicy.tasks.choice import TaskChoice, from_caller
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.viz.viewer.following import Follower
from gnnpolicy.viz.viewer.panel import Panel
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.scene import Scene
from gnnpolicy.viz.viewer.serving import HOST, serving

_FRAME, _READING = 0.025, 0.2  # seconds between poses, and between updates of the panel
_MOST_LAG, _AFTER_A_FALL = 0.1, 0.7
log = logging.getLogger("gnnpolicy")


def play(
    policy: PolicySource,
    body: BodySource | None = None,
    *,
    task: TaskChoice = None,
    port: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    config: settings.ConfigSource = None,
) -> dict[str, Any]:
    """Serve a page on 127.0.0.1 that shows a policy driving a body, until Ctrl-C.

    Args:
        policy: a policy, a run, a run's folder or a shipped policy's name. If a run is still
            training, each new checkpoint takes over.
        body: by default, the first that the policy was trained on.
        task: as for `evaluate`.
        port: by default 8080, or the next that is free. 0 takes any.
        seconds: stop after this long.
        seed: of the starting states.
        config: `body` and `task` settings, as for `evaluate`.

    Returns:
        The page's `url` with its token, the `seconds` simulated, and the number of `falls`.
    """
    port = None if port is None else settings.number("port", port, int, 0, 65535)
    seconds = math.inf if seconds is None else settings.number("seconds", seconds, float, 0)
    seed = settings.number("seed", seed, int, 0, 2**32 - 1)
    require("viser", "play", "The viewer")
    given = settings.read(config)
    source = policy if isinstance(policy, Policy | Run) else load_run(policy)
    policy = with_settings(as_policy(source), given, body is not None)
    chosen = policy.task_on(body, from_caller(task or given.get("task.name")))
    player = Player(policy, chosen, seed, endless=not given.get("task.length"))
    follower = None
    if isinstance(source, Run) and not source.search and source.path.parent != SHIPPED:
        follower = Follower(source, player.actor)  # a search would change its bodies too
    with serving(port) as (server, url), torch_threads(1):
        viewer, port = Viewer(server, player, follower), server.get_port()
        with suppress(KeyboardInterrupt):
            # As a warning, since a caller in Python needs to see it too.
            log.warning(
                f"Open {url} in a browser. From another machine, first run: "
                f"ssh -L {port}:{HOST}:{port} {socket.gethostname()}. Ctrl-C stops it."
            )
            viewer.run(time.monotonic() + seconds)
    return {"url": url, "seconds": player.seconds, "falls": player.falls}


class Viewer:
    """Keeps a player in step with the clock, for as long as a browser is watching."""

    def __init__(self, server: Any, player: Player, follower: Follower | None) -> None:
        self._server, self._player, self._follower = server, player, follower
        self._scene, self._panel = Scene(server, player), Panel(server.gui, player)
        self._stride = max(1, round(_FRAME / player.task.dt))
        self._pace, self._fallen_until = 1.0, 0.0

    def run(self, end: float) -> None:
        """Play until the monotonic clock reaches `end`."""
        player, due = self._player, time.monotonic()
        read_at, simulated = due - _READING, player.seconds
        while (now := time.monotonic()) < end:
            self._panel.obey()
            if self._panel.paused or now < self._fallen_until or not self._server.get_clients():
                simulated = math.nan  # a pause says nothing of the pace
            elif any(player.step() for _ in range(self._stride)):
                self._fallen_until = now + _AFTER_A_FALL  # the last pose stays, to be seen
            if now >= self._fallen_until:
                self._scene.draw()
            if now - read_at >= _READING:
                if (pace := (player.seconds - simulated) / (now - read_at)) > 0:
                    self._pace += 0.2 * (pace - self._pace)
                read_at, simulated = now, player.seconds
                if self._follower:
                    self._follower.poll()
                self._panel.show(self._about(now))
            # A slow machine plays slowly, and does not hurry to catch up.
            due = max(due + self._stride * player.task.dt, time.monotonic() - _MOST_LAG)
            time.sleep(max(0.0, due - time.monotonic()))

    def _about(self, now: float) -> list[str]:
        player, follower = self._player, self._follower
        doing = "Playing in real time."
        if self._panel.paused:
            doing = "Paused."
        elif now < self._fallen_until:
            doing = "It fell, and starts again."
        elif self._pace < 0.9:
            doing = f"Playing at {self._pace:.1f} of real time."
        lines = [f"{Path(player.body.name).name}, task {player.task.name}"]
        if follower and follower.steps is not None:
            lines.append(f"Weights from step {follower.steps:,}")
        if not player.steered:
            lines.append("This task takes no command. Train with --task walk or reach to steer.")
        return [*lines, f"{doing} Falls: {player.falls}"]
