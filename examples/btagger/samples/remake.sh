#!/bin/sh
# Makes the samples in this folder again. It needs the simulate extra.
set -e
cd "$(dirname "$0")"
topstat simulate ttbar --mass 175 --selection tagged_jets --collisions 130000 --seed 301 --out ttbar.parquet
topstat simulate wjj --selection tagged_jets --collisions 400000 --seed 302 --out wjj.parquet
topstat simulate wbb --selection tagged_jets --collisions 120000 --seed 303 --out wbb.parquet
topstat simulate wbb --selection tagged_jets --collisions 360000 --seed 304 --out wbb_more.parquet
topstat simulate wjj --selection tagged_jets --collisions 400000 --seed 305 --out wjj_more.parquet
topstat simulate ttbar --mass 175 --selection tagged_jets --collisions 180000 --seed 306 --out ttbar_more.parquet
