"""Tables as people save them, read into data frames."""

from torchstruct.tables.reader import read_table

__all__ = ["read_table"]
