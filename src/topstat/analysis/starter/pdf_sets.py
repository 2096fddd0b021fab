"""The LHAPDF sets whose members LHC samples keep as weights."""

from typing import NamedTuple

from topstat.events.variations import Combination


class PdfSet(NamedTuple):
    """Member 0 is central, and has the identifier `first`. The next `members` are its errors.

    With `alphas`, two more follow: αs(MZ) moved down, and then up, by so much.
    """

    first: int
    name: str
    combine: Combination
    members: int
    alphas: float | None = None
    confidence: int = 68


# Where a file has several, the first here is used.
PDF_SETS = (
    PdfSet(93300, "PDF4LHC21_40_pdfas", "symmetric-hessian", 40, 0.001),
    PdfSet(91400, "PDF4LHC15_nnlo_30_pdfas", "symmetric-hessian", 30, 0.0015),
    PdfSet(90400, "PDF4LHC15_nlo_30_pdfas", "symmetric-hessian", 30, 0.0015),
    PdfSet(90900, "PDF4LHC15_nlo_30", "symmetric-hessian", 30),
    PdfSet(91200, "PDF4LHC15_nnlo_100_pdfas", "symmetric-hessian", 100, 0.0015),
    PdfSet(90200, "PDF4LHC15_nlo_100_pdfas", "symmetric-hessian", 100, 0.0015),
    PdfSet(306000, "NNPDF31_nnlo_hessian_pdfas", "symmetric-hessian", 100, 0.002),
    PdfSet(305800, "NNPDF31_nlo_hessian_pdfas", "symmetric-hessian", 100, 0.002),
    PdfSet(325300, "NNPDF31_nnlo_as_0118_mc_hessian_pdfas", "symmetric-hessian", 100, 0.002),
    PdfSet(325500, "NNPDF31_nnlo_as_0118_nf_4_mc_hessian", "symmetric-hessian", 100),
    PdfSet(304400, "NNPDF31_nnlo_as_0118_hessian", "symmetric-hessian", 100),
    PdfSet(303200, "NNPDF30_nnlo_as_0118_hessian", "symmetric-hessian", 100),
    PdfSet(303000, "NNPDF30_nlo_as_0118_hessian", "symmetric-hessian", 100),
    PdfSet(316200, "NNPDF31_nnlo_as_0118_mc", "replicas", 100),
    PdfSet(320900, "NNPDF31_nnlo_as_0118_nf_4", "replicas", 100),
    PdfSet(292200, "NNPDF30_nlo_nf_5_pdfas", "replicas", 100, 0.001),
    PdfSet(292000, "NNPDF30_nlo_nf_4_pdfas", "replicas", 100, 0.001),
    PdfSet(261000, "NNPDF30_nnlo_as_0118", "replicas", 100),
    PdfSet(260000, "NNPDF30_nlo_as_0118", "replicas", 100),
    PdfSet(260400, "NNPDF30_nlo_as_0118_nf_4", "replicas", 100),
    PdfSet(262000, "NNPDF30_lo_as_0118", "replicas", 100),
    PdfSet(263000, "NNPDF30_lo_as_0130", "replicas", 100),
    PdfSet(263400, "NNPDF30_lo_as_0130_nf_4", "replicas", 100),
    PdfSet(14000, "CT18NNLO", "hessian", 58, confidence=90),
    PdfSet(13000, "CT14nnlo", "hessian", 56, confidence=90),
    PdfSet(13100, "CT14nlo", "hessian", 56, confidence=90),
    PdfSet(11000, "CT10nlo", "hessian", 52, confidence=90),
    PdfSet(10800, "CT10", "hessian", 52, confidence=90),
    PdfSet(25300, "MMHT2014nnlo68cl", "hessian", 50),
    PdfSet(25200, "MMHT2014nlo68clas118", "hessian", 50),
)
