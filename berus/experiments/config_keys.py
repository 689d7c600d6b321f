"""The keys of a config file that are arguments of a command, and not options of its agent."""

_RECORDINGS = ("dataset", "demonstrations", "demonstration_share")
TRAINING = (
    *("steps", "seed", "envs", "subprocess", "action_mask", "shared_weights"),
    *("actors", "refresh_steps", "ray", "replay", "checkpoint_seconds", "init_from"),
    *("eval_every", "eval_episodes", "eval_episode_limit", "eval_sets", "players", "read"),
    *("final_episodes", "drop_replay", *_RECORDINGS),
)
BSUITE = ("replay", "episodes", "mnist_dir", "mnist_pixels", "stop_when_solved")

AGENTS_FIRST = ("final_episodes", "drop_replay", *_RECORDINGS, *BSUITE[1:])
"""An agent's option of such a name is not taken for the command's."""
