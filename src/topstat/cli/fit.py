"""topstat fit"""

import json

import typer

from topstat.cli.options import Asimov, Blind, Data, Json, ModelOptions, is_real, warn, with_options


@with_options
def fit(
    options: ModelOptions,
    data: Data = None,
    asimov: Asimov = False,
    blind: Blind = False,
    as_json: Json = False,
) -> None:
    """Fit a model to its observations, or to events."""
    from topstat.inference.fit import fit
    from topstat.loading import dataset_for

    model = options.load()
    dataset = dataset_for(model, data, asimov=asimov)
    real = is_real(model, data, asimov=asimov, blind=blind)
    result = fit(model, dataset, blind=blind and real)
    content = result.to_dict() | ({} if real else {"data": "asimov"})
    print(json.dumps(content, indent=1, allow_nan=False) if as_json else result)
    warn(result.warning if as_json else "")
    if not result.valid:
        raise typer.Exit(1)
