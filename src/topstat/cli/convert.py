"""topstat convert"""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from topstat.cli.options import Json, ModelOptions, with_options


@with_options
def convert(
    options: ModelOptions,
    to: Annotated[Literal["pyhf", "hs3", "datacard", "topstat"], Option(help="The format.")],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    accept: Annotated[
        bool, Option("--accept", help="Write it even if a result changes by over 0.05σ.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that exist.")] = False,
    as_json: Json = False,
) -> None:
    """Write a binned model in another format, exactly or with the change measured."""
    from topstat._support.storage.files import file_and_part
    from topstat.conversion.converting import check_outputs, convert
    from topstat.formats.others import companions

    model, patches = options.load(), (file_and_part(each)[0] for each in options.patch or ())
    inputs = [options.path, *companions(options.path, options.mass), *patches]
    check_outputs(out, to, inputs, overwrite=overwrite)
    result = convert(model, to, out, accept=accept, overwrite=overwrite)
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if as_json else result)
