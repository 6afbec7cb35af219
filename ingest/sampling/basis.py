"""Basis-aware threshold sampling (Finlayson et al., 2024), decided for every token at once.

A token i stays if no distribution that gives it 0, and stays under p / (1 − τ), matches p on the
head's leading directions. Let a(j) be 1 followed by token j's coordinates, and let z(j) be what
such a distribution leaves unused of token j's allowance, times 1 − τ. Then i may be cut exactly if

    Σ z(j) a(j) = τ Σ p(j) a(j) − p(i) a(i)    for some z with 0 ≤ z ≤ p.

That is one linear program per token, and all have the same set of reachable sums. Newton's method
on their smoothed dual soon finds either such a z or a direction that rules one out.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

DIRECTIONS = 20
_LEADING_TOKENS = 256  # that stand for themselves in the coarse problem
_SIGN_BITS = 9  # by which the others are pooled there
_NEWTON_STEPS = 60
_HALVINGS = 30
_CHUNK = 2**22  # targets times tokens at a time


def leading_directions(weight: Tensor) -> Tensor:
    """Gives the left singular vectors of a (vocabulary, hidden size) head, each up to its scale."""
    pieces = weight.detach().split(4096)
    gram = weight.new_zeros(weight.shape[1], weight.shape[1], dtype=torch.float64)
    for piece in pieces:
        gram += piece.double().T @ piece.double()
    axes = torch.linalg.eigh(gram).eigenvectors[:, -DIRECTIONS:]
    return torch.cat([piece.double() @ axes for piece in pieces])


def _whitened(points: Tensor, p: Tensor) -> Tensor:
    """Puts the constraints in coordinates of mean 0 and variance 1 under p, after a column of 1."""
    centred = points - p @ points
    variances, axes = torch.linalg.eigh(centred.T @ (centred * p[:, None]))
    real = variances > 1e-13 * variances.max()
    coordinates = centred @ (axes[:, real] / variances[real].sqrt())
    return torch.column_stack([torch.ones_like(p), coordinates])


def _surely_cut(a: Tensor, p: Tensor, threshold: float) -> Tensor:
    """Most tokens are so unlikely that a small linear change to z = τ p makes up for them."""
    damped = a * (p / a.norm(dim=1))[:, None]
    change = torch.linalg.solve(a.T @ damped, a.T).norm(dim=0) * p
    return torch.as_tensor(change <= min(threshold, 1 - threshold))


def _pooled(a: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
    """Gives fewer points, which can reach only sums that all the tokens can reach."""
    signs = a[:, 1:][:, -_SIGN_BITS:] > 0
    pool = _LEADING_TOKENS + (signs * 2 ** torch.arange(signs.shape[1], device=a.device)).sum(1)
    leading = p.topk(min(_LEADING_TOKENS, len(p))).indices
    pool[leading] = torch.arange(len(leading), device=a.device)
    _, pool = pool.unique(return_inverse=True)
    sums = a.new_zeros(int(pool.max()) + 1, a.shape[1]).index_add_(0, pool, a * p[:, None])
    return sums / sums[:, :1], sums[:, 0]


def _separates(scores: Tensor, p: Tensor, duals: Tensor, targets: Tensor) -> Tensor:
    """Says whether each target lies further along its dual than any reachable sum."""
    return scores.relu() @ p < (duals * targets).sum(1)


def _solve(a: Tensor, p: Tensor, targets: Tensor, duals: Tensor) -> tuple[Tensor, Tensor]:
    """Says which targets can be reached, and the duals at which that was settled."""
    size = a.shape[1]
    rows, columns = torch.triu_indices(size, size, device=a.device)
    products = a[:, rows] * a[:, columns]
    reached, duals = torch.zeros_like(targets[:, 0], dtype=torch.bool), duals.clone()

    def objective(scores: Tensor, dual: Tensor, target: Tensor) -> Tensor:
        return softplus(scores, threshold=40) @ p - (dual * target).sum(1)

    for live in torch.arange(len(targets), device=a.device).split(max(1, _CHUNK // len(p))):
        for _ in range(_NEWTON_STEPS):
            scores = duals[live] @ a.T  # (targets, tokens)
            unsettled = ~_separates(scores, p, duals[live], targets[live])
            live, scores = live[unsettled], scores[unsettled]
            if not len(live):
                break
            dual, target, used = duals[live], targets[live], scores.sigmoid()
            hessian = a.new_zeros(len(live), size, size)
            hessian[:, rows, columns] = hessian[:, columns, rows] = used * (1 - used) * p @ products
            missing = target - used * p @ a
            step = torch.linalg.solve_ex(hessian, missing).result.nan_to_num(0, 0, 0)
            change = step @ a.T
            # To first order the step gives a z with the right sum. It counts if it is in bounds.
            z = (used + used * (1 - used) * change).clamp_(0, 1) * p
            found = (z @ a - target).norm(dim=1) <= 1e-9 * target.norm(dim=1)
            reached[live[found]] = True
            live, dual, target, scores, step, change = (
                part[~found] for part in (live, dual, target, scores, step, change)
            )
            before, worse = (
                objective(scores, dual, target),
                torch.arange(len(live), device=a.device),
            )
            for _ in range(_HALVINGS):
                moved = scores[worse] + change[worse], dual[worse] + step[worse]
                worse = worse[~(objective(*moved, target[worse]) <= before[worse])]
                if not len(worse):
                    break
                step[worse] /= 2
                change[worse] /= 2
            duals[live] = dual + step
    return reached, duals


def _kept(p: Tensor, threshold: float, directions: Tensor) -> Tensor:
    a = _whitened(directions, p)
    kept = p > threshold
    (doubtful,) = (~kept & ~_surely_cut(a, p, threshold)).nonzero(as_tuple=True)
    targets = threshold * (p @ a) - p[doubtful, None] * a[doubtful]
    start = torch.zeros_like(targets)
    start[:, 0] = torch.logit(p.new_tensor(threshold))
    cut, _ = _solve(*_pooled(a, p), targets, start)
    doubtful, targets, start = doubtful[~cut], targets[~cut], start[~cut]
    cut, _ = _solve(a, p, targets, start)
    kept[doubtful[~cut]] = True
    return kept


def basis_aware(logits: Tensor, threshold: float, directions: Tensor) -> Tensor:
    """Says which tokens stay. The most probable one always does."""
    kept = logits == logits.amax(1, keepdim=True)
    for row, p in zip(kept, logits.double().softmax(1), strict=True):
        possible = p > 0
        row[possible] |= _kept(p[possible], threshold, directions.to(p.device)[possible])
    return kept
