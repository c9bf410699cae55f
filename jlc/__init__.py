"""Differentiable learning curves of linear, random-feature and deep Bayesian linear models."""

from jlc.problem.models import Layer, LearnedFeatures, Linear, RandomFeatures
from jlc.problem.spectra import Empirical, Isotropic, PowerLaw, Spectrum
from jlc.problem.tasks import Task
from jlc.theory.decomposition import Decomposition, decompose
from jlc.theory.prediction import Phase, Prediction, predict
from jlc.theory.system import Status
