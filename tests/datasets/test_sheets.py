"""Label sheets as public datasets and spreadsheets ship them."""

from pathlib import Path

from support import class_folders, prepared


def test_sites_are_read_and_only_they_change_the_fingerprint():
    class_folders(Path("d"), "ab", each=2)
    Path("d/m.csv").write_text("image,label,source\na/0.png,a,Graz\na/1.png,a,\nb/0.png,b,Wien\nb/1.png,b,Graz\n")
    without, named = prepared("d/m.csv"), prepared("d/m.csv", columns={"site": "source"})
    assert without.sites is None and named.sites.tolist() == ["Graz", "", "Wien", "Graz"]
    assert prepared("d").fingerprint == without.fingerprint != named.fingerprint
