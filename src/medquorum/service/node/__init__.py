"""The DICOM node: series come in, go through a panel, and their results go out."""
