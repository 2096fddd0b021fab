"""The signal probability written out plainly, for the vegas package to integrate.

It shares no code with topstat. It works in the laboratory frame and in double precision, in the
textbook's variables: one quark's energy and four squared masses. The quartic is in the b's
energy, and is solved through its companion matrix. Amplitudes are in invariants, the parton
densities are splines, and nothing is pruned or regulated.
"""

from itertools import permutations

import numpy as np
import vegas
from scipy.interpolate import CubicSpline

GF, PICOBARN = 1.1663788e-5, 3.893794e8
METRIC = np.array([1.0, -1.0, -1.0, -1.0])
ROLES = np.array([p for p in permutations(range(4)) if p[2] < p[3]])


def dot(a, b):
    return (a * b) @ METRIC


def direction(eta, phi):
    return (
        np.stack([np.cosh(eta), np.cos(phi), np.sin(phi), np.sinh(eta)], -1)
        / np.cosh(eta)[..., None]
    )


def transfer(response, jet, parton):
    names = ("shift", "width", "tail_height", "tail_shift", "tail_width")
    p1, p2, p3, p4, p5 = (a + b * parton for a, b in (getattr(response, n) for n in names))
    delta = jet - parton
    peaks = np.exp(-((delta - p1) ** 2) / (2 * p2**2)) + p3 * np.exp(
        -((delta - p4) ** 2) / (2 * p5**2)
    )
    return peaks / (np.sqrt(2 * np.pi) * (p2 + p3 * p5))


def times(a, b):
    """The product of polynomials, whose coefficients rise along a list."""
    product = [0.0] * (len(a) + len(b) - 1)
    for i, left in enumerate(a):
        for j, right in enumerate(b):
            product[i + j] = product[i + j] + left * right
    return product


class PlainEvent:
    """One event. `model` gives only numbers: the responses' parameters and the densities' table."""

    def __init__(self, model, events, row):
        self.model, self.root_s = model, model.collider.energy
        lepton = [np.float64(events[f"lepton_{name}"][row]) for name in ("pt", "eta", "phi")]
        pt, eta, phi, tags = (
            np.array(events[f"jet_{name}"][row].to_list(), dtype=float)
            for name in ("pt", "eta", "phi", "btag")
        )
        self.lepton = lepton[0] * np.cosh(lepton[1]) * direction(*lepton[1:])
        self.energies, self.directions = (pt * np.cosh(eta))[:4], direction(eta, phi)[:4]
        further = np.array([pt[4:] @ np.cos(phi[4:]), pt[4:] @ np.sin(phi[4:])])
        self.recoil = further if model.recoil else np.zeros(2)
        rates = np.repeat([model.transfer.b.tag_rate, model.transfer.light.tag_rate], 2)
        self.tag_weights = np.where(tags[ROLES] > 0, rates, 1 - rates).prod(axis=1) ** model.tags
        # From d³p of the lepton, and dE dΩ of the jets, to dpT dη dφ.
        self.measure = lepton[0] * self.lepton[0] / np.cosh(eta[:4]).prod()
        table = model.collider.partons
        self.codes = list(table.densities)
        self.pdf = CubicSpline(np.log(table.x), np.array(list(table.densities.values())).T)

    def integrand(self, u, roles, mtop, mw=80.4, f0=None, scales=(1.0,)):
        """At points u (n, 5) of the unit cube, each with its `roles`: an array (n, scales)."""
        g2 = 4 * np.sqrt(2) * GF * mw**2
        y = (mw / mtop) ** 2
        w_width = 9 * g2 * mw / (48 * np.pi)
        top_width = g2 * mtop**3 / (64 * np.pi * mw**2) * (1 - y) ** 2 * (1 + 2 * y)
        peaks = [(mtop, top_width)] * 2 + [(mw, w_width)] * 2
        m1, m2, w1, w2 = (
            m * m + m * g * np.tan(np.pi * (u[:, i + 1] - 0.5)) for i, (m, g) in enumerate(peaks)
        )
        n4, n3, n1, n2 = self.directions[roles].swapaxes(0, 1)
        measured = self.energies[roles]
        # The first quark's energy runs from 0 to infinity, with half the points near its jet's.
        odds = (u[:, 0] / (1 - u[:, 0])) ** 0.25
        e1 = 1.1 * measured[:, 2] * odds
        volume = (
            0.25 * e1 / (u[:, 0] * (1 - u[:, 0])) * np.prod([np.pi / (m * g) for m, g in peaks])
        )

        e2 = w1 / (2 * e1 * dot(n1, n2))
        q1, q2 = e1[:, None] * n1, e2[:, None] * n2
        e3 = (m1 - w1) / (2 * dot(q1 + q2, n3))
        top1 = q1 + q2 + e3[:, None] * n3
        good = np.flatnonzero(
            (w1 > 0) & (w2 > 0) & (m1 > w1) & (m2 > w2) & (top1[:, 0] < self.root_s)
        )
        point, e4, neutrino = self.neutrinos(top1[good], n4[good], w2[good], m2[good])
        i = good[point]
        b2, b1, w_lep = e4[:, None] * n4[i], e3[i, None] * n3[i], self.lepton + neutrino
        top2 = w_lep + b2

        along = np.zeros_like(neutrino)
        along[:, 0] = -np.sum(neutrino[:, 1:3] * n4[i, 1:3], axis=1) / neutrino[:, 0]
        along[:, 1:3] = -n4[i, 1:3]
        up = np.zeros_like(neutrino)
        up[:, 0], up[:, 3] = neutrino[:, 3] / neutrino[:, 0], 1
        jacobian = 4 * abs(
            dot(w_lep, along) * dot(top2, up) - dot(w_lep, up) * dot(top2, along + n4[i])
        )
        jacobian *= 2 * e1[i] * dot(n1[i], n2[i]) * 2 * dot(q1[i] + q2[i], n3[i])

        def decay(b, down, partner):
            if f0 is None:
                return 2 * g2**2 * dot(b + down + partner, down) * dot(b, partner)
            w, top = down + partner, b + down + partner
            c = (dot(b, partner) - dot(b, down)) / dot(b, w)
            shape = 0.75 * f0 * (1 - c * c) + 0.375 * (1 - f0) * (1 + c) ** 2
            return g2**2 / 3 * dot(b, w) * (dot(top, top) + 2 * dot(w, w)) * shape

        value = decay(b2, self.lepton, neutrino) * (
            decay(b1, q1[i], q2[i]) + decay(b1, q2[i], q1[i])
        )
        value *= self.production(top1[i], top2) * volume[i] / jacobian
        value *= e1[i] * e2[i] * e3[i] * e4 / (self.lepton[0] * neutrino[:, 0])
        value *= 24 * PICOBARN * self.measure / (2**6 * (2 * np.pi) ** 14)
        responses = [self.model.transfer.b] * 2 + [self.model.transfer.light] * 2
        k, value = np.asarray(scales), value[:, None]
        for jet, (response, parton) in enumerate(
            zip(responses, (e4, e3[i], e1[i], e2[i]), strict=True)
        ):
            value = value * transfer(response, measured[i, jet, None] / k, parton[:, None]) / k
        return np.column_stack([np.bincount(i, column, len(u)) for column in value.T])

    def neutrinos(self, hadronic, n, w2, m2):
        """Each physical root's point, b energy E and neutrino."""
        lepton, rest = self.lepton, -hadronic[:, 1:3] - self.lepton[1:3] - self.recoil
        # E·νx and E·νy are polynomials in E. So are E·Eν and E·νz, by the two masses.
        x, y = [0.0, rest[:, 0], -n[:, 1]], [0.0, rest[:, 1], -n[:, 2]]
        own = ([0.0, w2 / 2, 0.0], [(m2 - w2) / 2, -dot(n, lepton), 0.0])
        first = [c + lepton[1] * a + lepton[2] * b for c, a, b in zip(own[0], x, y, strict=True)]
        second = [c + n[:, 1] * a + n[:, 2] * b for c, a, b in zip(own[1], x, y, strict=True)]
        determinant = lepton[3] - lepton[0] * n[:, 3]
        pairs = list(zip(first, second, strict=True))
        energy = [(lepton[3] * b - n[:, 3] * a) / determinant for a, b in pairs]
        z = [(lepton[0] * b - a) / determinant for a, b in pairs]
        squares = zip(*(times(each, each) for each in (energy, x, y, z)), strict=True)
        quartic = np.array([t - a - b - c for t, a, b, c in squares])
        companion = np.zeros((len(n), 4, 4))
        companion[:, 1:, :3], companion[:, :, 3] = np.eye(3), -(quartic[:4] / quartic[4]).T
        roots = np.linalg.eigvals(companion)
        point, which = np.nonzero((roots.imag == 0) & (roots.real > 0))
        e = roots.real[point, which]
        neutrino = np.column_stack(
            [
                sum(
                    np.broadcast_to(c, len(n))[point] * e ** (power - 1)
                    for power, c in enumerate(each)
                )
                for each in (energy, x, y, z)
            ]
        )
        physical = neutrino[:, 0] > 0
        return point[physical], e[physical], neutrino[physical]

    def production(self, top1, top2):
        """Σ f(x₁) f(x₂) gs⁴ P/(x₁ x₂ s²)."""
        pair = top1 + top2
        x = np.array([pair[:, 0] + pair[:, 3], pair[:, 0] - pair[:, 3]]) / self.root_s
        s = dot(pair, pair)
        speed2 = (
            (s - dot(top1, top1) - dot(top2, top2)) ** 2 - 4 * dot(top1, top1) * dot(top2, top2)
        ) / s**2
        along = 2 * (top1[:, 3] * top2[:, 0] - top1[:, 0] * top2[:, 3])
        along /= np.sqrt(s * (pair[:, 0] ** 2 - pair[:, 3] ** 2))
        t1, t2, r = (1 - along) / 2, (1 + along) / 2, 1 - speed2
        quarks = 4 / 9 * (t1**2 + t2**2 + r / 2)
        gluons = (1 / (6 * t1 * t2) - 3 / 8) * (t1**2 + t2**2 + r - r**2 / (4 * t1 * t2))
        xf = np.maximum(self.pdf(np.log(np.minimum(x, 1))), 0) * (x < 1)[..., None]
        beam, target = (dict(zip(self.codes, each.T, strict=True)) for each in xf)
        if self.model.collider.beams == "ppbar":
            target = {(code if code == 21 else -code): value for code, value in target.items()}
        rate = beam[21] * target[21] * gluons
        rate += quarks * sum(beam[q] * target[-q] + beam[-q] * target[q] for q in range(1, 6))
        strong = (4 * np.pi * self.model.collider.partons.alpha_s) ** 2
        return strong * rate / (x[0] * x[1] * self.root_s**2) ** 2

    def probability(self, mtop, *, evaluations, iterations=4, seed=0, **hypothesis):
        """Ps at each jet scale, and its error. The scales share their points.

        A sixth variable picks the assignment, so that vegas learns which of them matter.
        """
        scales = hypothesis.get("scales", (1.0,))

        @vegas.lbatchintegrand
        def function(u):
            which = np.minimum((u[:, 0] * len(ROLES)).astype(int), len(ROLES) - 1)
            inside = np.clip(u[:, 1:], 1e-12, 1 - 1e-12)
            values = self.integrand(inside, ROLES[which], mtop, **hypothesis)
            values = values * len(ROLES) * self.tag_weights[which, None]
            # vegas adapts to the first column.
            return 1e12 * np.column_stack([values.sum(axis=1), values])

        rng = np.random.default_rng(seed)
        integrator = vegas.Integrator(
            6 * [[0, 1]], ran_array_generator=rng.random, correlate_integrals=False
        )
        integrator(function, nitn=iterations, neval=evaluations // (4 * iterations))
        result = integrator(function, nitn=1, neval=3 * evaluations // 4, adapt=False)
        return np.array([(each.mean, each.sdev) for each in result[1 : len(scales) + 1]]).T / 1e12
