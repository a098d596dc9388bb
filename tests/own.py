"""Losses and a norm as a user would write them, with nothing but the required methods."""

import torchstruct as ts


class PseudoHuber(ts.Loss):
    def forward(self, prediction, target):
        return (1 + (prediction - target).square()).sqrt()


class Poisson(ts.Loss):
    def forward(self, prediction, target):
        return prediction.exp() - target * prediction


class Largest(ts.Norm):
    def forward(self, coef):
        return coef.abs().amax(-1)

    def dual(self, v):
        return v.abs().sum(-1)

    def prox(self, v, step=1.0):
        return v - ts.L1().project(v, step)
