"""topstat fit"""

import json

import typer

from topstat.cli.options import Asimov, Data, Json, ModelOptions, takes_model


@takes_model
def fit(
    options: ModelOptions, data: Data = None, asimov: Asimov = False, as_json: Json = False
) -> None:
    """Fit a model to its observations, or to events."""
    from topstat.analysis.models import dataset_for
    from topstat.fitting.single import fit

    model = options.load()
    result = fit(model, dataset_for(model, data, asimov=asimov))
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if as_json else result)
    if not result.valid:
        raise typer.Exit(1)
