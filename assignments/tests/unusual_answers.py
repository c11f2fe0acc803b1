"""Correct answers that differ from the model answers. NAME_by_METHOD is an answer to NAME."""

import random

import numpy as np
import scipy.fft
import torch
from torch.fft import fft2, ifft2


def convolve_by_fft(x, kernel):
    h, w = kernel.shape
    return ifft2(fft2(x) * fft2(kernel, x.shape)).real[h - 1 :, w - 1 :]


def convolve_by_single_precision(x, kernel):
    return (
        (x.unfold(0, len(kernel), 1).unfold(1, kernel.shape[1], 1) * kernel.flip(0, 1))
        .float()
        .sum((2, 3))
    )


def convolve_adjoint_by_transposed_convolution(r, kernel):
    return torch.nn.functional.conv_transpose2d(r[None], kernel.flip(0, 1)[None, None])[0]


def operator_norm_by_dense_matrix(A, A_adjoint, shape):
    columns = [A(pixel.view(shape)).flatten() for pixel in torch.eye(shape[0] * shape[1])]
    return torch.linalg.svdvals(torch.stack(columns))[0]


def operator_norm_by_numpy_generator(A, A_adjoint, shape):
    x = torch.from_numpy(np.random.default_rng(1).random(shape))
    for _ in range(100):
        x = A_adjoint(A(x / x.norm()))
    return np.sqrt(x.norm().item())


def transfer_function_by_dft_matrices(kernel, shape):
    rows, columns = (
        torch.exp(-2j * torch.pi * torch.fft.fftfreq(n)[:, None] * (torch.arange(k) - k // 2))
        for n, k in zip(shape, kernel.shape, strict=True)
    )
    return rows @ (kernel + 0j) @ columns.T


def wiener_by_noise_to_signal_ratio(y, K, power, noise):
    return ifft2(K.conj() * fft2(y) / (K.abs() ** 2 + noise**2 / power)).real.numpy()


def expected_error_by_precisions(K, power, noise):
    return (1 / (K.abs() ** 2 / noise**2 + 1 / power)).mean()


def inpainting_step_by_interpolation(v, y, known, mu):
    return v.lerp(y, known.double() / (1 + mu / 2))


def binning_step_by_broadcasting(v, y, scale, mu):
    blocks = v.view(len(y), scale, -1, scale)
    residual = y[:, None, :, None] - blocks.mean((1, 3), keepdim=True)
    return (blocks + 2 * residual / (2 + mu * scale**2)).view_as(v)


def general_step_by_woodbury_from_zero(v, y, A, A_adjoint, mu, steps):
    w, r = torch.zeros_like(y), y - A(v)
    p = r
    for _ in range(steps):
        if r.norm() < 1e-7:
            break
        Mp = A(A_adjoint(p)) + mu / 2 * p
        alpha = (r * r).sum() / (p * Mp).sum()
        w, r, previous_r = w + alpha * p, r - alpha * Mp, r
        p = r + (r.norm() / previous_r.norm()) ** 2 * p
    return v + A_adjoint(w)


def general_step_by_guarded_division_and_fresh_residuals(v, y, A, A_adjoint, mu, steps):
    def apply_normal_operator(z):
        return 2 * A_adjoint(A(z)) + mu * z

    b, z = 2 * A_adjoint(y) + mu * v, torch.zeros_like(v)
    r = p = b
    for _ in range(steps):
        z = z + (r * r).sum() / ((p * apply_normal_operator(p)).sum() + 1e-12) * p
        r, previous_r = b - apply_normal_operator(z), r
        p = r + (r * r).sum() / ((previous_r * previous_r).sum() + 1e-12) * p
    return z


def hqs_by_generator(data_step, denoiser, start, schedule):
    for sigma, mu in schedule:
        yield (x := denoiser(start, sigma))
        start = data_step(x, mu)


def admm_by_opposite_sign_and_one_tensor(data_step, denoiser, start, schedule):
    z, m, iterates = start, 0, torch.empty(len(schedule), *start.shape)
    for step, (sigma, mu) in enumerate(schedule):
        iterates[step] = x = denoiser(z + m / mu, sigma)
        z = data_step(x - m / mu, mu)
        m = m + mu * (z - x)
    return iterates


def b_splines_by_recursion(x, knots, degree):
    def evaluate_bspline(t):
        if len(t) == 2:
            return (t[0] <= x) & (x < t[1])
        return (x - t[0]) / (t[-2] - t[0]) * evaluate_bspline(t[:-1]) + (t[-1] - x) / (
            t[-1] - t[1]
        ) * evaluate_bspline(t[1:])

    return torch.stack([evaluate_bspline(t) for t in knots.unfold(0, degree + 2, 1)], -1)


def kan_layer_by_one_product(x, coefficients, base, basis):
    features = torch.cat([basis(x), (x / (1 + (-x).exp()))[..., None]], -1)
    return torch.einsum("nik,oik->no", features, torch.cat([coefficients, base[..., None]], -1))


def change_grid_by_normal_equations_with_a_ridge(coefficients, basis, new_basis, samples):
    B = new_basis(samples)
    curves = coefficients @ basis(samples).T
    return curves @ B @ (B.T @ B + 1e-6 * torch.eye(B.shape[1])).inverse()


def denoise_by_residual_convolutions(v, sigma, gate):
    cosines = torch.tensor(scipy.fft.dct(np.eye(4), axis=0, norm="ortho"))
    filters = torch.einsum("ai,bj->abij", cosines, cosines).reshape(16, 1, 4, 4)[1:]
    pad, conv2d = torch.nn.functional.pad, torch.nn.functional.conv2d
    c = conv2d(pad(v[:, None], (0, 3, 0, 3), "circular"), filters)
    gains = torch.stack([gate(one.flatten(1).T / s).T for one, s in zip(c, sigma, strict=True)])
    removed = pad(c * (1 - gains.reshape(c.shape)), (3, 0, 3, 0), "circular")
    return v - conv2d(removed, filters.flip(2, 3).transpose(0, 1))[:, 0] / 16


generator = random.Random(0)


def training_pairs_by_python_generator(image, count, side, low, high):
    corners = [[generator.randint(0, n - side) for n in image.shape] for _ in range(count)]
    clean = torch.stack([image[i : i + side, j : j + side] for i, j in corners])
    sigma = torch.tensor([generator.uniform(low, high) for _ in range(count)])
    return torch.normal(clean, sigma.view(-1, 1, 1).expand_as(clean)), clean, sigma


def train_by_setting_gradients(parameters, loss, steps, rate):
    optimisers = [torch.optim.Adam([p], lr=rate) for p in parameters]
    for _ in range(steps):
        gradients = torch.autograd.grad(loss(), parameters)
        for p, gradient, optimiser in zip(parameters, gradients, optimisers, strict=True):
            p.grad = gradient
            optimiser.step()


def burst_by_blurring_once(x, shifts, exposures):
    x = x + x.roll(-1, 0)
    x = (x + x.roll(-1, 1)) / 4
    frames = torch.stack([x.roll(shift, (0, 1))[::2, ::2] for shift in shifts])
    return frames * torch.tensor(exposures)[:, None, None]


def burst_adjoint_by_autograd(r, shifts, exposures):
    x = torch.zeros(2 * r.shape[1], 2 * r.shape[2], requires_grad=True)
    return torch.autograd.grad(burst_by_blurring_once(x, shifts, exposures), x, r)[0]


def fit_noise_by_bins(frames):
    mean, variance = frames.mean(0).flatten(), frames.var(0).flatten()
    bins = mean.argsort()[: (mean < 0.9).sum()].chunk(12)
    return np.polyfit([mean[i].mean() for i in bins], [variance[i].mean() for i in bins], 1)


def fit_noise_by_two_frames_alone(frames):
    first, second = frames[:2, frames[0] < 1].numpy()
    return np.polyfit((first + second) / 2, (first - second) ** 2 / 2, 1)


def noise_weights_by_infinite_variance(y, predicted, a, b):
    return (a * predicted + b).clamp(min=b).masked_fill(y == 1, torch.inf) ** -1


def weighted_step_by_least_squares(v, y, A, A_adjoint, weights, sigma):
    M = torch.autograd.functional.jacobian(A, v).reshape(y.numel(), v.numel())
    rows = torch.cat([weights.sqrt().view(-1, 1) * M, torch.eye(v.numel()) / sigma])
    rhs = torch.cat([(weights.sqrt() * y).flatten(), v.flatten() / sigma])
    return (rows.pinverse() @ rhs).view_as(v)


def merge_by_recursion(y, A, A_adjoint, weigh, denoiser, start, sigmas):
    if not sigmas:
        return start
    x = merge_by_recursion(y, A, A_adjoint, weigh, denoiser, start, sigmas[:-1])
    z = weighted_step_by_least_squares(x, y, A, A_adjoint, weigh(A(x)), sigmas[-1])
    return denoiser(z, sigmas[-1])
