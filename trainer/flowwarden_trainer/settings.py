"""The trainer's settings: a preset, overridden by a user's file. docs/training.md lists every key."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from flowwarden.flows.cic_features import COLUMNS
from flowwarden.models.connection_features import CONNECTION_FEATURES
from flowwarden.schema.families import ModelFamily
from flowwarden.settings.yaml_reader import parse_yaml, read_yaml

PRESETS = ("sensor", "paper")
MAX_SEED = 2**31 - 1

Count = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0)]
Seed = Annotated[int, Meta(ge=0, le=MAX_SEED)]
BalancingMethod = Literal["none", "weights", "smote", "ctgan", "both"]
Learner = Literal["forest", "xgboost", "hybrid"]
_NON_EMPTY = Meta(min_length=1)


class _Section(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    pass


class DataSettings(_Section, frozen=True):
    classes: Literal["labels", "groups", "families"] = "labels"
    inputs: tuple[str, ...] = ()
    """If empty, every feature that the files contain."""
    normalize_lengths: bool = field(default=False, name="portable")
    """Normalize packet lengths across capture setups, and drop the rows that the sensor does not score."""
    labels: dict[str, Literal[ModelFamily, "benign"]] = {}
    rows_per_capture: Count = 4000
    rows_per_class: Count | None = None

    def __post_init__(self) -> None:
        if unknown := [name for name in self.inputs if name not in COLUMNS]:
            raise ValueError(f"{unknown[0]!r} is not a flow feature")


class BalanceSettings(_Section, frozen=True):
    method: BalancingMethod = "both"
    smote_rows: Count = 12_000
    ctgan_rows: Count = 3000
    ctgan_classes: Count = 6
    ctgan_steps: Count = 600
    augmented_benign_count: Annotated[int, Meta(ge=0)] = field(default=0, name="varied_benign")


class NetworkSettings(_Section, frozen=True):
    lstm_units: Annotated[tuple[Count, ...], _NON_EMPTY] = (128, 64)
    kernel_rank: Count | None = None
    """The rank of the factorized kernel between two BiLSTM layers, the main cost of a one-step network."""
    dense_units: Count = 128
    vae_units: Annotated[tuple[Count, ...], _NON_EMPTY] = (128, 64)
    latent_size: Count = 16
    kl_weight: Positive = 0.1
    batch_size: Annotated[int, Meta(ge=2)] = 256
    epochs: Count = 40
    vae_epochs: Count = 20
    learning_rate: Positive = 0.001
    patience: Count = 3
    fine_tuning_steps: Annotated[int, Meta(ge=0)] = field(default=0, name="settling_steps")
    benign_prior: Fraction | None = 0.8
    """The prior probability of the benign class; None for its frequency in the real rows."""
    round_for_int8: bool = False
    """Apply GPTQ rounding to a one-step network's first layer, and adjust logits on quantized inputs."""
    adjust_logits_for_f1: bool = field(default=False, name="lift_for_f1")
    """Raise the logit of an attack class that is confused with a more frequent one, to maximize macro-F1."""
    min_class_recall: Fraction | None = field(default=None, name="least_recall")
    """Raise each attack class's logit until its detection rate on validation rows reaches this value."""
    attack_recall: Fraction | None = None
    """Lower the benign logit until the overall attack recall on validation rows reaches this value."""
    confidence_thresholds: Annotated[tuple[Fraction, ...], _NON_EMPTY] = field(
        default=tuple(percent / 100 for percent in range(50, 100, 5)), name="cutoffs"
    )
    anomaly_percentile: Annotated[float, Meta(gt=0, le=100)] = 99.0
    inference_batch_size: Count = field(default=128, name="inference_batch")
    shap_rows: Count = 20


class SequenceModelSettings(_Section, frozen=True):
    sequence_count: Count = field(default=120_000, name="windows")
    network: NetworkSettings = NetworkSettings()


class EncoderSettings(_Section, frozen=True):
    hidden_units: Count = 32
    latent_size: Annotated[int, Meta(ge=1, le=len(CONNECTION_FEATURES))] = 6
    kl_weight: Positive = 1.0
    epochs: Count = 12


class ExperimentSettings(_Section, frozen=True):
    seed_count: Count = field(default=3, name="seeds")
    learners: Annotated[tuple[Learner, ...], _NON_EMPTY] = ("forest", "xgboost", "hybrid")
    methods: Annotated[tuple[BalancingMethod, ...], _NON_EMPTY] = (
        "none",
        "weights",
        "smote",
        "ctgan",
        "both",
    )
    tree_count: Count = field(default=100, name="trees")
    fold_count: Annotated[int, Meta(ge=2)] = field(default=10, name="folds")
    trial_count: Count = field(default=10, name="trials")
    batch_sizes: Annotated[tuple[Annotated[int, Meta(ge=2)], ...], _NON_EMPTY] = (32, 64, 128, 256)
    epochs: Annotated[tuple[Count, ...], _NON_EMPTY] = (10, 15, 20)
    learning_rates: Annotated[tuple[Positive, ...], _NON_EMPTY] = (0.0003, 0.001, 0.003)


class Settings(_Section, frozen=True):
    seed: Seed = 0
    data: DataSettings = DataSettings()
    balance: BalanceSettings = BalanceSettings()
    network: NetworkSettings = NetworkSettings()
    sequence_model: SequenceModelSettings | None = field(default=None, name="conversation")
    encoder: EncoderSettings = EncoderSettings()
    experiments: ExperimentSettings = ExperimentSettings()


def load_settings(preset: str, config: Path | None = None, seed: int | None = None) -> Settings:
    preset_file = files("flowwarden_trainer.presets") / f"{preset}.yaml"
    settings = parse_yaml(preset_file.read_bytes(), Settings, preset_file.name)
    if config:
        settings = read_yaml(config, Settings, base=settings)
    return settings if seed is None else replace(settings, seed=seed)
