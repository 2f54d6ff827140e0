"""How a row was really trained, where an encoder or a parameter departs from the board's budget."""

from collections.abc import Sequence
from typing import Any

from cbirbench.api.config import Protocol
from cbirbench.io.console import counted
from cbirbench.reports.boards import Board
from cbirbench.reports.rows import Row
from cbirbench.results.record import TrainedStage

# Fields of both `Protocol` and `TrainedStage`, and how each reads.
SETTINGS = {
    "augment": "augmentation {}",
    "epochs": "{} epochs",
    "batch_size": "batch {}",
    "learning_rate": "rate {}",
    "backbone_rate": "backbone rate {}",
}

_OPTIMISERS = {"adamw": "AdamW", "sgd": "SGD", "own": "its own optimiser"}
_SAMPLERS = {
    "own": "its own sampler",
    "passed over": "shuffled batches, as its sampler needs labels and its loss reads none",
}


def _used(row: Row, setting: str) -> list[list[Any]]:
    """The setting's value in each stage of each repeat. A stage that has no rate for the backbone is passed over."""
    stages = [record.stages for record in row.records]
    values = [[getattr(s, setting) for s in each if getattr(s, setting) is not None] for each in stages]
    return [each for each in values if each]


def value_used(row: Row, setting: str) -> Any:
    """Epochs are added up over the stages. None if it varied, and the budget's if the row does not use it."""
    used = _used(row, setting)
    values = {sum(each) for each in used} if setting == "epochs" else {value for each in used for value in each}
    if not values:
        return getattr(row.first.inputs.protocol, setting)
    return values.pop() if len(values) == 1 else None


def departures(row: Row) -> list[str]:
    """The settings in which it did not keep to the budget."""
    protocol = row.first.inputs.protocol
    return [
        setting
        for setting in SETTINGS
        if value_used(row, setting) != getattr(protocol, setting)
        or any(value != getattr(protocol, setting) for each in _used(row, setting) for value in each)
    ]


def contradicted(board: Board) -> list[str]:
    """The settings of the budget that at least one row did not keep to."""
    departed = {setting for row in board.rows for setting in departures(row)}
    return [setting for setting in SETTINGS if setting in departed]


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _phrase(setting: str, text: str) -> str:
    return counted(1, "epoch") if (setting, text) == ("epochs", "1") else SETTINGS[setting].format(text)


def budget_in_words(protocol: Protocol, settings: Sequence[str]) -> list[str]:
    stated = [setting for setting in settings if getattr(protocol, setting) is not None]
    return [_phrase(setting, _shown(getattr(protocol, setting))) for setting in stated]


def _own_choices(stage: TrainedStage) -> list[str]:
    phrases = [_OPTIMISERS.get(stage.optimiser, ""), _SAMPLERS.get(stage.sampler, "")]
    if stage.warmup is not None:
        phrases.append(f"warm-up {stage.warmup:g}")
    if stage.loss_rate is not None and stage.learning_rate:
        phrases.append(f"the loss's weights at {stage.loss_rate / stage.learning_rate:.3g} times the rate")
    if stage.views > 1:
        phrases.append(f"{stage.views} identical views" if stage.augment == "none" else f"{stage.views} views")
    return list(filter(None, phrases))


def own_training(row: Row) -> str:
    """What a method chose for itself in any stage, such as "SGD, 2 views". Empty if it chose nothing."""
    stages = [stage for record in row.records for stage in record.stages]
    return ", ".join(dict.fromkeys(phrase for stage in stages for phrase in _own_choices(stage)))


def training_in_words(row: Row, settings: Sequence[str]) -> str:
    """What it used of these settings, such as "10 then 50 epochs, rate 0.001", and then its own choices."""
    phrases = []
    for setting in settings:
        texts = []
        for each in _used(row, setting):
            one_for_all = setting != "epochs" and len(set(each)) == 1
            texts.append(" then ".join(map(_shown, each[:1] if one_for_all else each)))
        if len(set(texts)) == 1:
            phrases.append(_phrase(setting, texts[0]))
        elif texts:
            phrases.append(_phrase(setting, " / ".join(texts)) + " by repeat")
    return ", ".join(filter(None, [*phrases, own_training(row)]))
