# Learn a non-linear function of 5 of 100 simulated columns, and prune the others.
out: runs/network-inputs
data:
  class_path: Simulated
  init_args:
    rows: 2000
    generator:
      design: {class_path: GaussianDesign, init_args: {p: 100}}
      coef: {class_path: SparseCoef, init_args: {p: 100, nonzeros: 5, length: 1.5}}
      response:
        class_path: SingleIndex
        init_args:
          link: sine
          noise: {class_path: GaussianNoise, init_args: {scale: 0.1}}
hidden: [32, 32]
prune: inputs
strength: 0.02
