"""Talking to a hospital's archive, by DICOM's own protocol and by DICOMweb."""
