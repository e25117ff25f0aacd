"""Another module, which imports its libraries in every way."""

import cmath
import math as m
from math import exp, sqrt

import numpy
import scipy.linalg as la
from numpy import float64, zeros
from scipy.special import logsumexp

calls = 0


def helper(x):
    global calls
    calls += 1
    buffer = zeros(2)
    buffer[0], buffer[1] = exp(x), sqrt(float64(x))
    return logsumexp([buffer[0], buffer[1]]) + m.sin(x) + cmath.exp(1j * x).real


def new_buffer(size):
    return numpy.zeros(size)


def fill(buffer, x):
    buffer[0] = x
    return la.expm(numpy.diag(buffer)).sum()


class Filter:
    def __init__(self):
        self.covariance = 2 * numpy.eye(2)
