# A sparse median fit to simulated data with heavy-tailed noise.
out: runs/fit
data:
  class_path: Simulated
  init_args:
    rows: 400
    generator:
      design: {class_path: GaussianDesign, init_args: {p: 500}}
      coef: {class_path: SparseCoef, init_args: {p: 500, nonzeros: 6}}
      response:
        class_path: Linear
        init_args:
          noise: {class_path: StudentTNoise, init_args: {df: 2}}
loss: {class_path: Check, init_args: {tau: 0.5}}
penalty:
  - norm: L1
