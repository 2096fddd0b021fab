"""ROOT's conventions for HistFactory models, which its XML and HS3 share."""
