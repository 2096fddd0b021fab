from .expressions import evaluate as evaluate
from .expressions import passes as passes
from .kinematics import with_variables as with_variables
from .reading import read_chunks as read_chunks
from .selection import keep_jets as keep_jets
from .tagging import expand_tags as expand_tags
from .variations import scale_jets as scale_jets
from .writing import write_parquet as write_parquet
