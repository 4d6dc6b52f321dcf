"""Run the encoder test on each variant of COSTA's encoder. It needs no policy, so none trains."""

import argparse
import json
from typing import Any

from records import DATA, RECORDS, WORK

import costa_jax
from costa_jax.files import write_json
from costa_jax.report.tables import format_share, print_markdown

ENVS = ("cheetah-walk-safe", "ant-dir-safe")
PUBLISHED_ENCODER = {
    "context.saturation_weight": 0,
    "context.cost_scale": 1,
    "context.anchor_positives": False,
    "context.logged_share": 0,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "COSTA": {},
    "The published losses": PUBLISHED_ENCODER,
    "No metric loss": {"context.metric_weight": 0},
    "No contrastive loss": {"context.contrastive_weight": 0},
    "No decoder loss": {"context.decoder_weight": 0},
    "Random negatives": {"context.negatives": "random"},
    "LSTM": {"context.encoder": "lstm"},
    "Self-attention": {"context.encoder": "attention"},
}


def measure(env: str, variant: str, seed: int) -> float:
    path = RECORDS / f"encoder-{env}.json"
    name = f"{variant}, seed {seed}"
    records = json.loads(path.read_text()) if path.exists() else {}
    if name not in records:
        settings = VARIANTS[variant] | {"seed": seed, "policy.steps": 1}
        config = costa_jax.make_config(env, "cpu", settings)
        run = costa_jax.train_offline(config, DATA, WORK / "encoders" / env / name)
        records[name] = costa_jax.probe_encoder(run, DATA)["moved"]
        write_json(path, records)
    return records[name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=ENVS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_markdown(
        {"Encoder": variant}
        | {env: format_share(measure(env, variant, arguments.seed)) for env in arguments.envs}
        for variant in VARIANTS
    )


if __name__ == "__main__":
    main()
