"""A panel's answer as DICOM objects that join the source's study."""
