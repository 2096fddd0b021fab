#!/bin/sh
# Makes the samples in this folder again. It needs the simulate extra.
set -e
cd "$(dirname "$0")"
topstat simulate single_top_s --mass 175 --collisions 40000 --seed 101 --out single_top_s.parquet
topstat simulate single_top_t --mass 175 --collisions 40000 --seed 102 --out single_top_t.parquet
topstat simulate wjj --collisions 600000 --seed 103 --out wjj.parquet
topstat simulate wbb --collisions 220000 --seed 104 --out wbb.parquet
topstat simulate ww --collisions 25000 --seed 105 --out ww.parquet
topstat simulate wz --collisions 12000 --seed 106 --out wz.parquet
topstat simulate ttbar --mass 175 --selection two_jets --collisions 20000 --seed 107 --out ttbar_lepton_jets.parquet
topstat simulate ttbar_dilepton --mass 175 --collisions 12000 --seed 108 --out ttbar_dilepton.parquet
topstat simulate fake_jj --collisions 250000 --seed 109 --out multijet.parquet
