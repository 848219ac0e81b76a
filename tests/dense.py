"""Every count model on dense matrices, from the formulas in docs/models.md and nothing else."""

import numpy as np
import scipy.linalg


class Dense:
    """Columns are in tie order. `scores[u, i]` comes with `sizes[u, i]`, the sum of the sizes of its terms."""

    def __init__(self, log, model):
        self.users, rows = np.unique(log["user"], return_inverse=True)
        ids, columns = np.unique(log["item"], return_inverse=True)
        X = np.zeros((len(self.users), len(ids)))
        X[rows, columns] = 1
        order = np.argsort(-X.sum(axis=0), kind="stable")
        self.ids, self.X, self.model = ids[order], X[:, order], model

        h = self.X.sum(axis=1)
        v = h**-model.history_damping
        v *= h.sum() / (v @ h)
        self.G = self.X.T @ (v[:, None] * self.X)
        self.n, self.U, self.M = self.G.diagonal().copy(), v.sum(), len(ids)
        self.c = self.G - np.diag(self.n)
        self.T, self.q = self.c.sum(axis=0), self.n / self.n.sum()
        self.others = 1 - np.eye(self.M)

        family = {"basic-bayes": "bernoulli", "cosine": "heuristic", "conditional": "heuristic"}
        present, absent, prior = getattr(self, family.get(model.name, model.name).replace("-", "_"))()
        scale = h[:, None] if model.popularity_scale == "history" else 1
        popularity = model.popularity_weight * scale * np.log(prior) + np.zeros_like(self.X)
        present, absent = present * self.others, absent * self.others
        self.scores = popularity + self.X @ present + (1 - self.X) @ absent
        self.sizes = np.abs(popularity) + self.X @ np.abs(present) + (1 - self.X) @ np.abs(absent)

    def prune(self, weights, nearness):
        kept = np.zeros_like(weights)
        for j in range(self.M):
            ranked = [i for i in np.argsort(-nearness[j].astype(np.float32), kind="stable") if self.c[j, i] > 0]
            chosen = ranked[: self.model.most_neighbours]
            kept[j, chosen] = weights[j, chosen]
        return kept

    def multinomial(self):
        s, q = self.model.smoothing, self.q[:, None]
        if s == "auto":
            s = max(1, 64 * self.q @ self.T)
        a, A = {"uniform": (s, s * self.M), "empirical": (s * q, s), "empirical-count": (s, s / q)}[self.model.prior]
        p = (self.c + a) / (self.T + A)
        if self.model.neighbours == "all":
            return np.log(p), 0, self.q
        return self.prune(np.log(np.maximum(p / q, 1)), p), 0, self.q

    def bernoulli(self):
        model, share = self.model, np.minimum(self.n / self.U, 1 - 1e-6)
        s, m, gamma = model.smoothing, share[:, None], model.gamma
        if s == "auto":
            s = 32 * self.q @ self.n
        priors = {"uniform": (s, s), "empirical": (s * m, s * (1 - m)), "empirical-count": (s, s * (1 / m - 1))}
        a, b = priors.get(model.prior) or (model.alpha - 1, model.beta - 1)
        gamma2 = gamma if model.score_gamma is None else model.score_gamma

        def terms(c):
            p = (c + a) / ((1 - gamma) * c + gamma * self.n + a + b)
            d = np.clip(self.n[:, None] - c, 0, self.U - self.n)
            r = (d + a) / ((1 - gamma) * d + gamma * (self.U - self.n) + a + b)
            return np.log(p) - model.log_odds * np.log(r), gamma2 * (np.log(1 - p) - model.log_odds * np.log(1 - r))

        prior = share / (1 - share) if model.log_odds else share
        present, absent = terms(self.c)
        if model.neighbours == "all":
            return present, absent, prior
        chance = np.outer(self.T, self.T) / self.T.sum()
        by_chance = terms(np.minimum(self.c, chance))
        return self.prune(present - absent - by_chance[0] + by_chance[1], (self.c + a) / (chance + a)), 0, prior

    def heuristic(self):
        a, b = {"cosine": (0.5, 0.5), "conditional": (0, 1)}.get(
            self.model.name, (self.model.candidate_exponent, self.model.history_exponent)
        )
        weights = self.c / (np.outer(self.n**b, self.n**a) + self.model.shrink)
        return self.prune(weights, weights), 0, self.q

    def popular(self):
        return 0, 0, self.q

    def ease(self):
        P = scipy.linalg.inv(self.G + self.model.l2 * np.eye(self.M))
        return -P / P.diagonal(), 0, self.q

    def sparse_ease(self):
        model, weights, plain = self.model, np.zeros((self.M, self.M)), self.X.sum(axis=0)
        l2 = 10 * np.sqrt(self.q @ self.n) if model.l2 == "auto" else model.l2
        order = np.argsort(-(self.c / np.sqrt(self.n + 10)).astype(np.float32), axis=1, kind="stable")
        kept = np.argsort(order, axis=1) < model.row_width
        kept[: model.exact_items, : model.exact_items] = True
        G = self.c * (kept | kept.T) + np.diag(self.n + l2 * self.n**model.l2_exponent)
        for i in range(self.M):
            N = [j for j in order[i, : model.neighbours] if self.c[j, i] > 0]
            b = scipy.linalg.solve(G[np.ix_(N, N)], self.c[N, i])
            weights[N, i] = b * (plain[N] / plain[i]) ** model.rarity_exponent
        return weights, 0, self.q

    def assert_lists(self, rows, k, repeats=False):
        """`rows` are sorted by user and rank. Lists must be the top k, up to ties within the tolerance."""
        column = {item: place for place, item in enumerate(self.ids)}
        for u, user in enumerate(self.users):
            own = [row for row in rows if row["user"] == user]
            listed, scores, slack = [column[row["item"]] for row in own], self.scores[u], 1e-5 * self.sizes[u] + 1e-12
            allowed = set(range(self.M)) if repeats else set(np.flatnonzero(self.X[u] == 0))
            assert [row["rank"] for row in own] == list(range(1, min(k, len(allowed)) + 1))
            assert len(set(listed)) == len(listed) and set(listed) <= allowed
            assert (np.abs([row["score"] for row in own] - scores[listed]) <= slack[listed]).all()
            for place, item in enumerate(listed):
                rest = list(allowed - set(listed[:place]))
                assert (scores - slack)[rest].max() <= scores[item] + slack[item]
