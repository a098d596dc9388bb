# A cross-validated lasso on your own table. Add --data.file FILE --data.target COLUMN.
out: runs/fit-table
data: Table
loss: Squared
penalty:
  - norm: L1
