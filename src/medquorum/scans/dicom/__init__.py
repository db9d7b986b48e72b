"""DICOM: headers, pixels, series and structures. Only this package imports pydicom."""

import logging
import warnings

# Real files break the standard's rules for text all the time, to no harm here.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
