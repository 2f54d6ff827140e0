"""What a run's record says of each stage that it trained."""

from cbirbench.results.record import TrainedStage
from cbirbench.training.checkpoints import History
from cbirbench.training.context import RunContext
from cbirbench.training.sampling import has_sampler
from cbirbench.training.step import Stage


def trained_stages(context: RunContext) -> list[TrainedStage]:
    return [
        TrainedStage(
            stage.epochs,
            stage.batch_size,
            stage.rates.head,
            stage.augment.name,
            stage.rates.backbone,
            loss_rate=stage.rates.loss,
            warmup=stage.warmup if stage.warmup != context.protocol.warmup else None,
            optimiser=stage.optimiser if isinstance(stage.optimiser, str) else "own",
            views=stage.views,
            sampler=_sampler(stage, history),
        )
        for stage, history in zip(context.stages, context.histories, strict=True)
    ]


def _sampler(stage: Stage, history: History) -> str:
    if history.own_batches:
        return "own"
    return "passed over" if has_sampler(stage.loss) else "protocol"
