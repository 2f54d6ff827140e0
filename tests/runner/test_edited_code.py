"""A result is reused if, and only if, the code that made it is the code that is loaded."""

import importlib
import os
import py_compile
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import cbirbench
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import resolve
from cbirbench.results.published import PublishedFolder
from cbirbench.results.store import Store
from cbirbench.search.choosing import find_run

# Its codes are the number that VALUE gives, so a stored run shows which code made it.
ENCODER = '''
import numpy as np
import cbirbench
{top}

class {name}(cbirbench.Encoder):
    """A docstring."""
    uses_bits = False

    def fit(self, train, context):
        pass

    def encode(self, images, role):
        {inside}
        return cbirbench.RealCodes(np.full((len(images), 2), {value}, np.float32))

    def state(self):
        return {{}}

    def load(self, state, context):
        pass

METHOD = cbirbench.Method("{name}", {name}, index="l2")

@cbirbench.hookimpl
def register():
    return [METHOD]
'''


@pytest.fixture(params=[False, True], ids=["bytecode", "no bytecode"])
def _with_and_without_bytecode(request, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", request.param)


def write(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    importlib.invalidate_caches()
    return path


def plugin(file="p.py", top="from settings import SIGN", value="SIGN", inside="", name="mine"):
    return write(file, ENCODER.format(top=top, value=value, inside=inside, name=name))


def source(*files, name="mine"):
    return resolve(Registry(files), name).source


def stored():
    """For each stored run, from first to last: its source, and the number in its codes."""
    store = Store(Path("results"))
    records = sorted(store.records(), key=lambda record: record.finished)
    return [(r.inputs.source, int(store.arrays(r.inputs.key).query_codes.values[0, 0])) for r in records]


def numbers():
    return [number for _, number in stored()]


CACHED = "import functools\n@functools.cache\ndef sign(): return {}"
IMPORTS = {
    "a constant": ({}, {"settings.py": "SIGN = {}"}),
    "a dict": ({"value": "SIGN['x']"}, {"settings.py": "SIGN = dict(x={})"}),
    "a cached function": ({"top": "from settings import sign", "value": "sign()"}, {"settings.py": CACHED}),
    "a star": ({"top": "from settings import *"}, {"settings.py": "SIGN = {}"}),
    "in a function": ({"top": "", "inside": "from settings import SIGN"}, {"settings.py": "SIGN = {}"}),
    "by its name": (
        {"top": "import importlib\nname = 'settings'\nm = importlib.import_module(name)", "value": "m.SIGN"},
        {"settings.py": "SIGN = {}"},
    ),
    "a helper's helper": ({}, {"settings.py": "from deeper import X\nSIGN = X + 0", "deeper.py": "X = {}"}),
    "a package's __init__": (
        {"top": "import box.empty", "value": "box.SIGN"},
        {"box/__init__.py": "SIGN = {}", "box/empty.py": ""},
    ),
    "relative": (
        {"top": "from box import SIGN"},
        {"box/__init__.py": "from .a import SIGN", "box/a.py": "from . import b\nSIGN = b.X", "box/b.py": "X = {}"},
    ),
    "a namespace package": ({"top": "", "inside": "from box.inner.a import SIGN"}, {"box/inner/a.py": "SIGN = {}"}),
}


@pytest.mark.parametrize("form", IMPORTS)
def test_an_edited_helper_is_run_again_and_an_undone_edit_is_reused(small, form):
    options, helpers = IMPORTS[form]
    file = plugin(**options)
    for minute, number in enumerate((1, 1, 2, 1)):
        for name, text in helpers.items():  # Python's own cache misses an edit of equal length within a second
            os.utime(write(name, text.format(number)), (1e9, 1e9 + 60 * minute))
        cbirbench.run("mine", plugin=file, **small)
    assert numbers() == [1, 2]


def test_a_library_that_pip_put_on_the_path_is_not_the_authors_code(monkeypatch):
    """As `pip install --target` and a cluster's environment modules leave them. The author's file lies beside it."""
    write("libs/library-1.0.dist-info/RECORD", "library/__init__.py,sha256=x,9\nlibrary-1.0.dist-info/RECORD,,\n")
    library, own = write("libs/library/__init__.py", "ONE = 1"), write("libs/settings.py", "SIGN = 1")
    monkeypatch.syspath_prepend(own.parent)
    file = plugin(top="", inside="import library; from settings import SIGN")
    first = source(file)
    write(library, "ONE = 2")
    assert source(file) == first
    write(own, "SIGN = 2")
    assert source(file) != first


@pytest.mark.usefixtures("_with_and_without_bytecode")
def test_a_plugins_helper_may_be_reloaded_or_not(small):
    file = plugin()
    write("settings.py", "SIGN = 1")
    cbirbench.run("mine", plugin=file, **small)
    settings = sys.modules["settings"]
    for number, reloaded in ((2, True), (3, False), (4, True), (2, False)):
        os.utime(write("settings.py", f"SIGN = {number}"), (1e9, 1e9))  # so that cached bytecode seems to fit
        if reloaded:
            importlib.reload(settings)
        cbirbench.run("mine", plugin=file, **small)
    assert numbers() == [1, 2, 3, 4]


@pytest.mark.usefixtures("_with_and_without_bytecode")
@pytest.mark.parametrize("reloaded", [[], ["settings"], ["mine"], ["settings", "mine"]], ids=str)
def test_an_imported_method_is_never_stored_under_another_source(small, tmp_path, reloaded):
    sys.path.append(str(tmp_path))
    write("settings.py", "SIGN = int('1')")
    plugin("mine.py")
    mine = importlib.import_module("mine")
    for _ in range(2):
        cbirbench.run([mine.METHOD], **small)
    write("settings.py", "SIGN = int('22')")
    for name in reloaded:
        importlib.reload(sys.modules[name])
    cbirbench.run([mine.METHOD], **small)
    for name in ("settings", "mine"):
        importlib.reload(sys.modules[name])
    cbirbench.run([mine.METHOD], **small)
    assert numbers() == ([1, 22] if len(reloaded) == 2 else [1, 1, 22])


def test_a_class_from_before_a_reload_is_not_taken_for_the_new_one(small, tmp_path):
    sys.path.append(str(tmp_path))
    plugin("mine.py", top="", value="1")
    old = importlib.import_module("mine").METHOD
    plugin("mine.py", top="", value="22")
    new = importlib.reload(sys.modules["mine"]).METHOD
    for method in (old, new, new):
        cbirbench.run([method], **small)
    assert numbers() == [1, 22]


def test_stale_bytecode_is_not_taken_for_its_source(small, tmp_path):
    sys.path.append(str(tmp_path))
    os.utime(write("settings.py", "SIGN = int('1')"), (1e9, 1e9))
    py_compile.compile("settings.py")
    os.utime(write("settings.py", "SIGN = int('2')"), (1e9, 1e9))
    file = plugin("mine.py")
    cbirbench.run([importlib.import_module("mine").METHOD], **small)
    cbirbench.run("mine", plugin=file, **small)
    assert numbers() == [1, 2]


def test_a_constant_that_is_set_from_outside_is_not_reused(small):
    file = plugin(top="import settings", value="settings.SIGN")
    write("settings.py", "SIGN = 1")
    cbirbench.run("mine", plugin=file, **small)
    sys.modules["settings"].SIGN = 2
    cbirbench.run("mine", plugin=file, **small)
    assert numbers() == [1, 2]


def test_an_edit_before_cbirbench_is_loaded_is_noticed():
    write("settings.py", "OPTIONS = {'sign': 1}")
    script = """
        import pathlib, settings
        pathlib.Path("settings.py").write_text("OPTIONS = {'sign': 22}")
        from cbirbench.io.code_identity import code_digest
        print(code_digest(settings))
    """
    command = [sys.executable, "-B", write("script.py", script)]
    edited, *unchanged = (subprocess.run(command, capture_output=True, check=True).stdout for _ in range(3))
    assert edited != unchanged[0] == unchanged[1]


@pytest.mark.parametrize(("jobs", "helper", "file"), [(1, "settings", "settings.py"), (2, "kit", "kit/__init__.py")])
def test_two_plugins_each_get_their_own_helper_of_one_name(small, jobs, helper, file):
    files = [plugin(f"{name}/p.py", f"import {helper}", f"{helper}.SIGN", name=name) for name in ("one", "two")]
    write(f"one/{file}", "SIGN = 1"), write(f"two/{file}", "SIGN = 2")
    cbirbench.run("one,two", plugin=files, **small, jobs=jobs)
    assert sorted(numbers()) == [1, 2]
    write(f"one/{file}", "SIGN = 3")
    for name in ("two", "one"):
        cbirbench.run(name, plugin=f"{name}/p.py", **small)
    assert numbers()[2:] == [3]


def test_another_plugins_package_does_not_hide_a_namespace_package(small):
    write("one/box/__init__.py", "SIGN = 1"), write("two/box/a.py", "SIGN = 2")
    files = [
        plugin("one/p.py", "from box import SIGN", name="one"),
        plugin("two/p.py", "from box.a import SIGN", name="two"),
    ]
    cbirbench.run("one,two", plugin=files, **small)
    assert sorted(numbers()) == [1, 2]


def test_two_plugins_never_share_a_helper_that_a_function_imports(small):
    files = [plugin(f"{name}/p.py", "", inside="from settings import SIGN", name=name) for name in ("one", "two")]
    write("one/settings.py", "SIGN = 1"), write("two/settings.py", "SIGN = 2")
    with pytest.raises(cbirbench.RunError, match="another plugin has a module of that name"):
        cbirbench.run("one,two", plugin=files, **small)
    cbirbench.run("one", plugin=files[0], **small)
    assert numbers() == [2, 1]


def test_a_helper_that_is_edited_during_a_run_stores_nothing(small):
    write("settings.py", "SIGN = 1")
    file = plugin(top="", inside="open('settings.py', 'w').write('SIGN = 22'); from settings import SIGN")
    with pytest.raises(cbirbench.RunError, match=r"settings\.py was edited"):
        cbirbench.run("mine", plugin=file, **small)
    assert stored() == []


def test_an_editable_install_is_followed_wherever_its_files_are(tmp_path, monkeypatch):
    class Finder:  # as setuptools writes one
        def find_spec(self, name, path=None, target=None):
            return importlib.util.spec_from_file_location(name, tmp_path / "src/__init__.py") if name == "lab" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    write("src/__init__.py", "")
    file, sources = plugin("plugins/p.py", top="", inside="from lab.settings import SIGN"), []
    for number in (1, 1, 2):
        write("src/settings.py", f"SIGN = {number}")
        sources.append(source(file))
    assert sources[0] == sources[1] != sources[2] and "lab" not in sys.modules


def test_comments_docstrings_and_line_ends_change_nothing(small):
    file, helper = plugin(), write("settings.py", "SIGN = 1\nTEXT = '''a\nb'''\n")
    cbirbench.run("mine", plugin=file, **small)
    file.write_text("# a comment\n" + file.read_text().replace("A docstring.", "Another."))
    helper.write_bytes(b'"""Settings."""\r\nSIGN = (1)  # why\r\nTEXT = """a\r\nb"""\r\n')
    cbirbench.run("mine", plugin=file, **small)
    assert numbers() == [1]


def test_a_tensor_at_the_top_of_a_plugin_loads():
    assert Registry([plugin(top="import torch\nW = torch.ones(8)")]).broken == {}


def test_the_version_last_used_is_shown_published_and_indexed(bench, small):
    for number, repeats in ((1, 2), (2, 2), (1, 1)):
        cbirbench.run("mine", plugin=plugin(top="", value=number), repeats=repeats, **small)
    wanted, abandoned = stored()[0][0], stored()[-1][0]
    assert numbers() == [1, 1, 2, 2]
    cbirbench.run("lsh", **small)
    store = Store(Path("results"))
    assert bench("publish").status == 0
    published = [record.inputs.source for record in PublishedFolder(Path("leaderboards")).records().values()]
    assert published.count(wanted) == 2 and abandoned not in published
    assert find_run(store, "mine,repeat=1").inputs.source == wanted
    other = next(record for record in store.records() if record.inputs.source == abandoned)
    assert find_run(store, other.inputs.key[:8]).inputs.source == abandoned


def test_the_leaderboard_keeps_the_version_last_used(small):
    scores = []
    for value in ("0", "images.features()[:][:, :2]", "0"):
        scores.append(cbirbench.run("mine", plugin=plugin(top="", value=value), **small)["map"][0])
    cbirbench.run("lsh", **small)
    (row,) = (line for line in Path("results/leaderboard.md").read_text().splitlines() if "| mine" in line)
    assert f"{scores[0]:.4f}" in row and f"{scores[1]:.4f}" not in row
