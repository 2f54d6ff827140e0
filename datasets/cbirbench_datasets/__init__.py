"""One file a dataset; folders and manifests too."""
