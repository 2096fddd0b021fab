"""Study gluon radiation, and write FOLDER/report.html: python study.py [FOLDER]"""

import sys
from pathlib import Path

import topstat

folder = sys.argv[1] if len(sys.argv) > 1 else "gluon-results"
print(topstat.gluon_study(Path(__file__).with_name("analysis.toml"), folder, tag="jet_svx"))
