"""Running a frozen backbone over images. The feature cache and `bench search` both do it here, and so do it alike."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.api.config import Config
from cbirbench.api.images import Rows, View
from cbirbench.io.console import log
from cbirbench.training.backbone import Pooling
from cbirbench.training.devices import exact_float32, torch_threads
from cbirbench.training.graphs import GraphStep, Update, may_replay
from cbirbench.training.loading import as_input, move_to
from cbirbench.training.recording import Unsuitable
from cbirbench.training.rewriting import has_bf16_kernels, rewritten

_PIXELS_IN_A_CPU_BATCH = 4 * 224 * 224  # small batches stay in a core's cache
_MOST_IN_A_CPU_BATCH = 32
_GPU_BATCH_FACTOR = 16
_GPU_READERS = 4  # threads, since a GPU takes images faster than one core copies them
_LARGE_NETWORK = 100_000_000  # weights. One image keeps a core busy, and a single query should not pay for more


def feature_precision(config: Config, trains_a_network: bool) -> str:
    """Of a run whose device and precision are settled. A method that fine-tunes has little use for cached features."""
    wanted = "float32" if config.embeddings else config.feature_precision
    if wanted == "auto":
        fine_tunes = trains_a_network and config.protocol != "frozen"
        wanted = "float32" if fine_tunes or config.device != "cpu" else config.precision
    return usable_precision(wanted, config.device)


def usable_precision(wanted: str, device_type: str) -> str:
    return wanted if device_type != "cpu" or has_bf16_kernels() else "float32"


class Extractor:
    """Every batch is filled up to one size, since kernels are chosen by shape and each rounds in its own way."""

    def __init__(self, backbone: nn.Module, size: int, device: torch.device, precision: str) -> None:
        self.backbone, self.device = move_to(backbone, device).eval(), device
        self.batch_size = _batch_size(backbone, size, device)
        self.autocast = precision == "bf16" and device.type != "cpu"
        self._steps: dict[View, Update] = {}
        self.rewritten: Callable[[Tensor], Tensor] | None = None
        if device.type == "cpu" and torch.backends.mkldnn.is_available():
            try:
                with exact_float32():
                    self.rewritten = rewritten(self.backbone, self.batch_size, size, precision)
            except Unsuitable as reason:
                log(f"The backbone runs as it is, in float32, which is slower, because {reason}.")

    def batches(self, pixels: Rows | np.ndarray, view: View) -> Generator[np.ndarray, None, None]:
        """The float32 features of each batch in turn."""
        starts, load = range(0, len(pixels), self.batch_size), partial(self._loaded, pixels)
        outputs: Iterator[np.ndarray]
        if self.device.type == "cuda":
            outputs = self._on_cuda(_ahead(load, starts, _GPU_READERS, None), view)
        elif self.rewritten is None:  # a plugin's module may not be safe on two threads, so the other one only reads
            outputs = (self._plain(view, batch).cpu().numpy() for batch in _ahead(load, starts, 1, None))
        else:  # a batch for each core is faster than all cores on each batch, and the same with any number of them
            cores = torch.get_num_threads()
            outputs = _ahead(lambda start: self._fast(load(start), view), starts, cores, _use_one_core)
        for output, start in zip(outputs, starts, strict=True):
            yield output[: len(pixels) - start]

    def _loaded(self, pixels: Rows | np.ndarray, start: int) -> Tensor:
        images = pixels[start : start + self.batch_size]
        shape = self.batch_size, *images.shape[1:3], 3
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        batch.numpy()[: len(images)] = images  # grey images get three equal channels
        batch.numpy()[len(images) :] = images[0]
        return batch

    def _plain(self, view: View, batch: Tensor) -> Tensor:
        with torch.no_grad(), exact_float32():
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast, cache_enabled=False):
                maps = self.backbone(as_input(batch.to(self.device)))
            return _pooled(maps.permute(0, 2, 3, 1), view)

    def _on_cuda(self, batches: Iterable[Tensor], view: View) -> Iterator[np.ndarray]:
        """A batch's features are read only when the GPU has the next batch to work on."""
        if view not in self._steps:
            step = partial(self._plain, view)
            self._steps[view] = GraphStep(step) if may_replay(self.backbone, self.device) else step
        sent: deque[tuple[Tensor, torch.cuda.Event]] = deque()

        def received() -> np.ndarray:
            features, copied = sent.popleft()
            copied.synchronize()
            return features.numpy().copy()  # pinned memory is scarce, and the reader may keep every batch

        for batch in batches:
            features = self._steps[view](batch.to(self.device, non_blocking=True))
            sent.append((features.to("cpu", non_blocking=True), torch.cuda.current_stream(self.device).record_event()))
            if len(sent) > 1:
                yield received()
        while sent:
            yield received()

    def _fast(self, batch: Tensor, view: View) -> np.ndarray:
        assert self.rewritten is not None
        with torch.inference_mode():
            return pooled(self.rewritten(as_input(batch)).permute(0, 2, 3, 1), view)


def pooled(maps: Tensor, view: View) -> np.ndarray:
    return _pooled(maps, view).cpu().numpy()


def _pooled(maps: Tensor, view: View) -> Tensor:
    """From (B, h, w, channels). They are laid out as cached maps are, so that those give the same sums."""
    return Pooling(view)(maps.float().contiguous())


def _batch_size(backbone: nn.Module, size: int, device: torch.device) -> int:
    count = int(np.clip(_PIXELS_IN_A_CPU_BATCH // size**2, 1, _MOST_IN_A_CPU_BATCH))
    if device.type != "cpu":
        return _GPU_BATCH_FACTOR * count
    return 1 if sum(weight.numel() for weight in backbone.parameters()) > _LARGE_NETWORK else count


def _ahead[Result](
    work: Callable[[int], Result], items: Iterable[int], threads: int, set_up: Callable[[], None] | None
) -> Iterator[Result]:
    """Results in order, from threads that stay a little ahead of the reader."""
    waiting: deque[Future[Result]] = deque()
    with torch_threads(None), ThreadPoolExecutor(threads, initializer=set_up) as pool:
        try:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _use_one_core() -> None:
    torch.get_num_threads()  # a thread's first call gives it the process's number, which would undo the next line
    torch.set_num_threads(1)
