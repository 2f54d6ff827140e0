"""Making stand-ins of datasets' archives, and pointing their downloads at the `server` fixture."""

import hashlib
import io
import zipfile
from dataclasses import replace

import pytest
from PIL import Image


def encoded(pixels, kind):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def serve(server, monkeypatch, dataset, contents):
    server.files = {download.filename: data for download, data in zip(dataset.downloads, contents, strict=True)}
    local = [
        replace(
            d, url=f"{server.url}/{d.filename}", checksum=f"md5:{hashlib.md5(server.files[d.filename]).hexdigest()}"
        )
        for d in dataset.downloads
    ]
    monkeypatch.setattr(dataset, "downloads", local)


def serve_kaggle(server, monkeypatch, files):
    pytest.importorskip("kagglehub")
    monkeypatch.setattr("kagglesdk.kaggle_http_client.get_endpoint", lambda environment: server.url)
    server.files = {"DownloadDataset": zipped(files)}
