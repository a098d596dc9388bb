"""Tables: from files as people save them to data frames, and from data frames to matrices."""

from torchstruct.tables.factor import UnseenLevelWarning
from torchstruct.tables.reader import read_table

__all__ = ["UnseenLevelWarning", "read_table"]
