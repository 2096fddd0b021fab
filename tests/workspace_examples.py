"""Small workspaces for tests."""

import json

import numpy as np

LUMI = {"name": "lumi", "auxdata": [1.0], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.5, 1.5]]}


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def normfactor(name="mu"):
    return modifier("normfactor", name)


def normsys(name, low, high):
    return modifier("normsys", name, {"lo": low, "hi": high})


def histosys(name, low, high):
    return modifier("histosys", name, {"lo_data": list(low), "hi_data": list(high)})


def sample(name, data, *modifiers):
    return {"name": name, "data": list(data), "modifiers": list(modifiers)}


def workspace_spec(channels, *, poi="mu", settings=()):
    """`channels` maps each name to its observed counts, followed by its samples."""
    return {
        "channels": [{"name": name, "samples": list(c[1:])} for name, c in channels.items()],
        "observations": [{"name": name, "data": list(c[0])} for name, c in channels.items()],
        "measurements": [{"name": "fit", "config": {"poi": poi, "parameters": list(settings)}}],
        "version": "1.0.0",
    }


def counting_spec(observed, signal, background, *modifiers, settings=()):
    """One channel: `mu` scales the signal, and `modifiers` act on the background."""
    samples = sample("signal", signal, normfactor()), sample("background", background, *modifiers)
    return workspace_spec({"region": (observed, *samples)}, settings=settings)


def random_spec(seed, *, events=50.0):
    """A workspace with every kind of modifier, shared in every way that pyhf allows."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3, 8, 11], rng.integers(1, 4))
    systematics = [f"syst {i}" for i in range(rng.integers(1, 14))]
    one_staterror = rng.random() < 0.3
    channels = {}
    for name, bins in zip(rng.permutation(["b", "a", "C"]).tolist(), sizes, strict=False):
        samples = []
        for process in ("top", "W", "other")[: 3 if one_staterror else rng.integers(2, 4)]:
            nominal = events * rng.uniform(0.2, 2, bins)
            if process == "other":
                nominal[rng.random(bins) < 0.3] = 0
            error = (nominal * rng.uniform(0.02, 0.2, bins) * (rng.random(bins) < 0.9)).tolist()
            modifiers = [normfactor()] if process == "top" else []
            for syst in systematics:
                if rng.random() < 0.4:
                    modifiers.append(normsys(syst, rng.uniform(0.8, 1.05), rng.uniform(0.95, 1.3)))
                if rng.random() < 0.4:
                    shifted = nominal * rng.normal(1, 0.04, (2, bins))
                    modifiers.append(histosys(syst, *shifted.tolist()))
            if process != "top" and (one_staterror or rng.random() < 0.7):
                modifiers.append(modifier("staterror", "stat" + name * (not one_staterror), error))
            for chance, extra in (
                (0.3, modifier("shapesys", f"shape {name} {process}", error)),
                (0.15, modifier("shapefactor", f"free {bins}")),
                (0.2, normfactor("k")),
                (0.5, modifier("lumi", "lumi")),
            ):
                if rng.random() < chance:
                    modifiers.append(extra)
            samples.append(sample(process, nominal.tolist(), *rng.permutation(modifiers)))
        total = np.sum([entry["data"] for entry in samples], axis=0)
        channels[name] = (rng.poisson(total).tolist(), *samples)
    settings = [LUMI, {"name": "syst 0", "auxdata": [0.3], "inits": [0.1], "bounds": [[-3, 4]]}]
    return workspace_spec(channels, settings=settings)


def one_bin_file(path, signal=400.0, background=600.0, step=0.03):
    """One bin, whose background has an uncertainty that is nearly Gaussian."""
    shift = {"hi_data": [background * (1 + step)], "lo_data": [background * (1 - step)]}
    samples = [
        {
            "name": "s",
            "data": [signal],
            "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
        },
        {
            "name": "b",
            "data": [background],
            "modifiers": [{"name": "bkg", "type": "histosys", "data": shift}],
        },
    ]
    spec = {
        "version": "1.0.0",
        "channels": [{"name": "one", "samples": samples}],
        "observations": [{"name": "one", "data": [1080.0]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }
    path.write_text(json.dumps(spec))
    return path
