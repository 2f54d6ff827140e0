"""Time and peak memory at two sizes, each in a process of its own. Run with -s to see them."""

import subprocess
import sys

import pytest
from PIL import Image

from support import picture

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")

MEASURED = """
import re, time
{setup}
wall, cpu = time.perf_counter(), time.process_time()
result = {work}
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(result, wall, cpu / wall, int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1e6)
"""


def measured(what, setup, work):
    output = subprocess.check_output([sys.executable, "-c", MEASURED.format(setup=setup, work=work)], text=True)
    result, seconds, cores, gigabytes = map(float, output.split())
    print(f"\n{what}: {seconds:.2f} s, {cores:.2f} cores busy, {gigabytes:.2f} GB at most")
    assert gigabytes < 2
    return result


@pytest.mark.parametrize("rows", [1_000_000, 10_000_000])
def test_scoring_10000_queries(rows):
    setup = f"""
import numpy as np, cbirbench
rng = np.random.default_rng(0)
codes = cbirbench.BinaryCodes(rng.integers(2**64, size=({rows} + 10_000, 1), dtype="u8"), 64)
labels = rng.integers(100, size=len(codes))
cbirbench.score(codes[:9], labels[:9], codes[9:999], labels[9:999])
"""
    work = "cbirbench.score(codes[:10_000], labels[:10_000], codes[10_000:], labels[10_000:])['map']"
    assert measured(f"10,000 queries against {rows:,} codes", setup, work) == pytest.approx(0.01, abs=1e-3)


@pytest.mark.parametrize("groups", [3, 30_000])
def test_leaving_out_each_querys_group(groups):
    setup = f"""
import numpy as np, cbirbench
rng = np.random.default_rng(0)
codes = cbirbench.BinaryCodes(rng.integers(2**64, size=(100_000, 1), dtype="u8"), 64)
labels, groups = rng.integers(10, size=len(codes)), rng.integers({groups}, size=len(codes))
cbirbench.score(codes[:9], labels[:9], codes[9:999], labels[9:999])
"""
    work = "cbirbench.score(codes, labels, codes, labels, query_groups=groups, database_groups=groups)['map']"
    assert measured(f"100,000 codes in {groups:,} groups", setup, work) == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize(("count", "side"), [(5000, 150), (50_000, 150), (2400, 1000)])
def test_preparing_jpegs(tmp_path, empty_cache, count, side):
    for number in range(20):
        Image.fromarray(picture(number % 4, number, side)).save(tmp_path / f"{number}.jpg", quality=90)
    for label in range(4):
        (tmp_path / "d" / str(label)).mkdir(parents=True)
    for number in range(count):
        (tmp_path / "d" / str(number % 4) / f"{number}.jpg").hardlink_to(tmp_path / f"{number % 20}.jpg")
    setup = "from cbirbench.data.prepared import *; from cbirbench_datasets.folder import *; data = Folder(Path('d'))"
    work = "len(prepare(data, list_items(data, None), None))"
    assert measured(f"preparing {count:,} JPEGs of {side} px", setup, work) == count
