"""What users ask of a fitted model: scans, impacts, goodness of fit and limits."""
