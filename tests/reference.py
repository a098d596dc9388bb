"""Objectives and optima computed without torchstruct, by NumPy and CVXPY."""

import cvxpy as cp
import numpy as np

import torchstruct as ts
from torchstruct.norms import Scaled, Sum


def norm_expression(norm, coef):
    """The norm as a CVXPY expression, and the constraints that define it."""
    if isinstance(norm, Scaled):
        value, constraints = norm_expression(norm.norm, coef)
        return float(norm.factor) * value, constraints
    if isinstance(norm, Sum):
        values, constraints = zip(*(norm_expression(t, coef) for t in norm.terms), strict=True)
        return sum(values), [each for part in constraints for each in part]
    if isinstance(norm, ts.KSupport):
        # The variational form: half of (Σ coef² / share + cap), with Σ share ≤ k cap.
        p = coef.shape[0]
        share, ratio, cap = cp.Variable(p), cp.Variable(p), cp.Variable()
        cone = cp.SOC(share + ratio, cp.vstack([2 * coef, share - ratio]))
        return (cp.sum(ratio) + cap) / 2, [cone, share <= cap, cp.sum(share) <= norm.k * cap]
    if isinstance(norm, ts.L1):
        weights = np.ones(coef.shape[0]) if norm.weights is None else norm.weights.numpy()
        sizes = cp.abs(coef)
    else:
        weights, groups = norm.weights.numpy(), norm.groups.numpy()
        sizes = cp.hstack([cp.norm2(coef[groups == g]) for g in range(len(weights))])
    excluded = np.isinf(weights)
    return np.where(excluded, 0, weights) @ sizes, [sizes[excluded] <= 0] if excluded.any() else []


def minimise(objective, constraints):
    """The optimal value, to about 1e-9."""
    problem = cp.Problem(cp.Minimize(objective), constraints)
    return problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def optimum(model, X, target, weights=None):
    """The least objective of a model with a stated strength or radius. SIR takes its scores."""
    n, p = X.shape
    weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    if model.standardize:
        scales = np.sqrt(weights @ (X - weights @ X) ** 2)
        X = X / np.where(scales > 1e-12 * np.abs(X).max(0), scales, 1)
    if model.intercept:
        X = X - weights @ X
    coef = cp.Variable(p)
    residual = target - X @ coef - (cp.Variable() if model.intercept else 0)
    if isinstance(model.loss, ts.Check):
        tau = model.loss.tau
        objective = weights @ cp.maximum(tau * residual, (tau - 1) * residual)
    else:
        objective = cp.sum_squares(cp.multiply(np.sqrt(weights), residual)) / 2
    constraints = []
    if model.penalty is not None:
        value, constraints = norm_expression(model.penalty, coef)
        objective = objective + value
    if model.constraint is not None:
        value, constraints = norm_expression(model.constraint.norm, coef)
        constraints.append(value <= float(model.constraint.radius))
    return minimise(objective, constraints)
