"""Generator output and a parametrised detector, turned into samples."""
