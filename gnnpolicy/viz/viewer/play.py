"""`play`: a robot in real time in a browser, to steer and to shove."""

import logging
import math
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from viser import ViserServer

_FRAME = 0.025  # seconds between poses
_READING = 0.2  # seconds between updates of the panel
_MOST_LAG = 0.1  # seconds by which the simulation may fall behind the clock and still catch up
_AFTER_A_FALL = 0.7  # seconds for which the last pose stays on show
_RATE_SMOOTHING = 0.2  # the weight of a new reading in the average of the real-time factor
_NEARLY_REAL_TIME = 0.9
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
    bound_task = policy.task_on(body, from_caller(task or given.get("task.name")))
    player = Player(policy, bound_task, seed, endless=not given.get("task.length"))
    follower = None
    if isinstance(source, Run) and not source.search and source.path.parent != SHIPPED:
        follower = Follower(source, player.actor)  # a search would change its bodies too
    with serving(port) as (server, url), torch_threads(1):
        viewer = Viewer(server, player, follower)
        port = server.get_port()
        with suppress(KeyboardInterrupt):
            # As a warning, since a caller in Python needs to see it too.
            log.warning(
                f"Open {url} in a browser. From another machine, first run: "
                f"ssh -L {port}:{HOST}:{port} {socket.gethostname()}. Ctrl-C stops it."
            )
            viewer.run(time.monotonic() + seconds)
        viewer.show_stopped()
    return {"url": url, "seconds": player.seconds, "falls": player.falls}


class Viewer:
    """Keeps a player in step with the clock, for as long as a browser is watching."""

    def __init__(self, server: "ViserServer", player: Player, follower: Follower | None) -> None:
        self._server = server
        self._player = player
        self._follower = follower
        self._scene = Scene(server, player)
        self._panel = Panel(server.gui, player, self._scene.reset_view)
        self._steps_per_frame = max(1, round(_FRAME / player.task.dt))
        self._real_time_factor = 1.0
        """Simulated seconds for each second of the clock, as a moving average."""
        self._fallen_until = 0.0

    def run(self, end: float) -> None:
        """Play until the monotonic clock reaches `end`."""
        player = self._player
        frame_seconds = self._steps_per_frame * player.task.dt
        next_frame_at = time.monotonic()
        read_at = next_frame_at - _READING
        simulated_at_reading = player.seconds
        while (now := time.monotonic()) < end:
            self._panel.obey()
            if self._panel.paused or now < self._fallen_until or not self._server.get_clients():
                simulated_at_reading = math.nan  # so that an interval with a pause is not measured
            else:
                self._step_frame(now)
            if now >= self._fallen_until:
                self._scene.draw()
            if now - read_at >= _READING:
                factor = (player.seconds - simulated_at_reading) / (now - read_at)
                if factor > 0:  # false for NaN
                    self._real_time_factor += _RATE_SMOOTHING * (factor - self._real_time_factor)
                read_at = now
                simulated_at_reading = player.seconds
                if self._follower:
                    self._follower.poll()
                self._panel.show(self._status_lines(now))
            # A slow machine plays slowly, and does not hurry to catch up.
            next_frame_at = max(next_frame_at + frame_seconds, time.monotonic() - _MOST_LAG)
            time.sleep(max(0.0, next_frame_at - time.monotonic()))

    def show_stopped(self) -> None:
        self._panel.show(["Stopped. Run gnnpolicy play again, and open its new address."])
        self._server.flush()
        time.sleep(_READING if self._server.get_clients() else 0)  # for that to arrive

    def _step_frame(self, now: float) -> None:
        """Take one frame's control steps, but stop at a fall."""
        for _ in range(self._steps_per_frame):
            fell = self._player.step()
            if fell:
                self._fallen_until = now + _AFTER_A_FALL
                return

    def _status_lines(self, now: float) -> list[str]:
        player = self._player
        follower = self._follower
        activity = "Playing in real time."
        if self._panel.paused:
            activity = "Paused."
        elif now < self._fallen_until:
            activity = "It fell, and starts again."
        elif self._real_time_factor < _NEARLY_REAL_TIME:
            activity = f"Playing at {self._real_time_factor:.1f} of real time."
        lines = [f"{Path(player.body.name).name}, task {player.task.name}"]
        if follower and follower.steps is not None:
            lines.append(f"Weights from step {follower.steps:,}")
        if not player.steered:
            lines.append("This task takes no command. Train with --task walk or reach to steer.")
        return [*lines, f"{activity} Falls: {player.falls}"]
