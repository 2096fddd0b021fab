#!/bin/sh
# Makes the samples in this folder again. It needs the simulate extra.
set -e
cd "$(dirname "$0")"
topstat simulate ttbar_emu --mass 170 --collisions 14000 --seed 201 --out ttbar_170.parquet
topstat simulate ttbar_emu --mass 175 --collisions 24000 --seed 202 --out ttbar_175.parquet
topstat simulate ttbar_emu --mass 180 --collisions 14000 --seed 203 --out ttbar_180.parquet
topstat simulate ww_emu --collisions 300000 --seed 204 --out ww.parquet
topstat simulate fake_emu --collisions 300000 --seed 205 --out fakes.parquet
topstat simulate ztautau_emu --collisions 90000 --seed 206 --out ztautau.parquet
