"""Other Gaussian-process classifiers. Each searches its kernel, fits, and returns probabilities.

All start from the kernel that the experts start from. The GPyTorch models use float32 and Adam,
and stop as soon as their loss stops falling.
"""

import warnings

import gpytorch
import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

LENGTH_SCALE = 0.5**0.5  # θ = 1 on rows with a total variance of 1

# Notices of added jitter would land in the middle of the tables.
warnings.simplefilter("ignore", gpytorch.utils.warnings.NumericalWarning)


def scikit_learn(X, y, unseen):
    model = GaussianProcessClassifier(ConstantKernel() * RBF(LENGTH_SCALE), random_state=0)
    return model.fit(X, y).predict_proba(unseen)


def _kernel(batch=()):
    shape = torch.Size(batch)
    kernel = gpytorch.kernels.ScaleKernel(
        gpytorch.kernels.RBFKernel(batch_shape=shape), batch_shape=shape
    )
    kernel.base_kernel.lengthscale = LENGTH_SCALE
    return kernel


class _Exact(gpytorch.models.ExactGP):
    def __init__(self, X, targets, likelihood, kernel, mean):
        super().__init__(X, targets, likelihood)
        self.kernel, self.mean = kernel, mean

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class _Variational(gpytorch.models.ApproximateGP):
    def __init__(self, inducing, n_classes):
        variational = gpytorch.variational
        posterior = variational.CholeskyVariationalDistribution(
            len(inducing), batch_shape=torch.Size([n_classes])
        )
        strategy = variational.VariationalStrategy(self, inducing, posterior, False)
        super().__init__(variational.IndependentMultitaskVariationalStrategy(strategy, n_classes))
        self.kernel, self.mean = _kernel(), gpytorch.means.ZeroMean()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def _minimise(parameters, losses, rate):
    """`losses()` yields the loss of each batch of one pass."""
    optimiser, best, idle = torch.optim.Adam(parameters, lr=rate), np.inf, 0
    for _ in range(100):
        values = []
        for loss in losses():
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            values.append(loss.item())
        idle = idle + 1 if np.mean(values) > best - 0.005 else 0
        best = min(best, np.mean(values))
        if idle == 2:
            return


def _fit_exact(model, X, targets):
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    _minimise(model.parameters(), lambda: [-evidence(model(X), targets).mean()], 0.2)


def _mean_scores(model, unseen):
    """Class scores without their variances, which spares the peer its dearest step."""
    with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
        return model.eval()(torch.from_numpy(unseen)).mean.numpy()


def regression(X, y, unseen, *, inducing=None, search_rows=None):
    """Regression on coded labels with one kernel for all classes: exact, or SGPR.

    With `search_rows`, the kernel is searched on that many rows and only the last solve uses all.
    """
    X, codes = torch.from_numpy(X), torch.nn.functional.one_hot(torch.from_numpy(y)).T.float()
    targets = codes - 1 / len(codes)
    order = torch.randperm(len(X))
    likelihood, kernel = gpytorch.likelihoods.GaussianLikelihood(), _kernel()
    kernel.outputscale, likelihood.noise = 0.1, 0.005
    if inducing:
        kernel = gpytorch.kernels.InducingPointKernel(kernel, X[order[:inducing]], likelihood)
        kernel.inducing_points.requires_grad_(False)
    some = order[:search_rows]
    model = _Exact(X[some], targets[:, some], likelihood, kernel, gpytorch.means.ZeroMean())
    _fit_exact(model, X[some], targets[:, some])
    # GPyTorch's own prediction would repeat the matrix for each class; one solve serves them all.
    with torch.no_grad(), gpytorch.settings.max_cholesky_size(len(X)):
        weights = likelihood(model.forward(X)).lazy_covariance_matrix.solve(targets.T)
        return (kernel.eval()(torch.from_numpy(unseen), X) @ weights).numpy()


def dirichlet(X, y, unseen):
    """GPyTorch's tutorial for exact classification."""
    X = torch.from_numpy(X)
    likelihood = gpytorch.likelihoods.DirichletClassificationLikelihood(
        torch.from_numpy(y), learn_additional_noise=True
    )
    batch, targets = torch.Size([likelihood.num_classes]), likelihood.transformed_targets
    mean = gpytorch.means.ConstantMean(batch_shape=batch)
    model = _Exact(X, targets, likelihood, _kernel(batch), mean)
    _fit_exact(model, X, targets)
    return _mean_scores(model, unseen).T


def variational(X, y, unseen, *, inducing):
    """SVGP with a softmax likelihood."""
    X, y, n_classes = torch.from_numpy(X), torch.from_numpy(y), int(y.max()) + 1
    model = _Variational(X[torch.randperm(len(X))[:inducing]], n_classes)
    likelihood = gpytorch.likelihoods.SoftmaxLikelihood(n_classes, n_classes, mixing_weights=False)
    bound = gpytorch.mlls.VariationalELBO(likelihood, model, num_data=len(X))

    def losses():
        for batch in torch.randperm(len(X)).split(512):
            yield -bound(model(X[batch]), y[batch])

    _minimise(model.parameters(), losses, 0.05)
    return _mean_scores(model, unseen)
