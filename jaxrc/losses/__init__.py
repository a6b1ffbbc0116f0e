"""Losses, loss(score, label), that compose and know their Lipschitz constants."""

from jaxrc.losses._loss import Loss, as_loss
from jaxrc.losses._scalar import (
    absolute,
    clip,
    constant,
    exponential,
    hinge,
    huber,
    logistic,
    margin,
    ramp,
    scale,
    squared,
    zero_one,
)
from jaxrc.losses._vector import multiclass_margin, softmax_cross_entropy

__all__ = [
    "Loss",
    "absolute",
    "as_loss",
    "clip",
    "constant",
    "exponential",
    "hinge",
    "huber",
    "logistic",
    "margin",
    "multiclass_margin",
    "ramp",
    "scale",
    "softmax_cross_entropy",
    "squared",
    "zero_one",
]
