"""Formulas in ROOT's spelling, and in topstat's. The text is only parsed, and never run."""

import ast
import math
import re
from collections.abc import Callable, Sequence

from topstat._support.errors import InputError
from topstat.model.formulas.parsing import LONGEST_FORMULA, PI

_TO_ROOT = {"arctan": "atan", "maximum": "max", "minimum": "min"}
_FROM_ROOT = {"atan": "arctan", "max": "maximum", "min": "minimum", "fabs": "abs", "power": "pow"}
_CONSTANTS = {"PI": math.pi, "EULER": math.e}
_WORD = re.compile(
    r"(?:@|\bx\[)(?P<place>\d{1,4})\]?"
    r"|(?<![\w.])(?:TMath::|std::)?(?P<name>[A-Za-z_]\w*)(?P<call>\s*\()?"
)


def from_root(text: str, rename: Callable[[str], str], arguments: Sequence[str] = ()) -> str:
    """topstat's formula. @0 and x[0] stand for the first of the `arguments`."""

    def respelt(word: re.Match[str]) -> str:
        if word["call"]:
            return _FROM_ROOT.get(word["name"].lower(), word["name"].lower()) + "("
        if word["name"] in _CONSTANTS:
            return repr(_CONSTANTS[word["name"]])
        if word["place"] and int(word["place"]) >= len(arguments):
            raise InputError(f"there is no argument {word[0]}; write the parameter's name")
        return repr(rename(word["name"] or arguments[int(word["place"])]))

    if len(text) > LONGEST_FORMULA or re.search("['\"#]", text):
        raise InputError(f"a formula has at most {LONGEST_FORMULA} characters, and no ' \" or #")
    text = _WORD.sub(respelt, " ".join(text.replace("^", "**").split()))
    return _rewritten(text, _FromRoot())


def to_root(text: str, rename: Callable[[str], str]) -> str:
    """ROOT's formula."""
    return _rewritten(" ".join(text.split()), _ToRoot(rename))


def _rewritten(text: str, change: ast.NodeTransformer) -> str:
    try:
        return ast.unparse(change.visit(ast.parse(text, mode="eval")))
    except InputError:
        raise
    except (RecursionError, MemoryError) as error:
        raise InputError("the formula has too many terms; split it into several") from error
    except (SyntaxError, ValueError) as error:
        raise InputError("the formula is not valid; use + - * / ^ and functions") from error


def _is_whole(term: ast.expr) -> bool:
    """Whether C++ would work it out in integers."""
    return all(
        not isinstance(part, ast.Call | ast.Pow)
        and (not isinstance(part, ast.Constant) or type(part.value) is int)
        for part in ast.walk(term)
    )


class _FromRoot(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Div) and _is_whole(node):
            raise InputError(
                f"ROOT rounds {ast.unparse(node)} to a whole number; write decimals, as in 1.0/2"
            )
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Name(id="pow"), args=[base, exponent]):
                return ast.BinOp(base, ast.Pow(), exponent)
            case ast.Call(func=ast.Name(id="pi"), args=[]):
                return ast.Constant(math.pi)
        return node


class _ToRoot(ast.NodeTransformer):
    def __init__(self, rename: Callable[[str], str]) -> None:
        self._rename = rename

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow):
            return ast.Call(ast.Name("pow"), [node.left, node.right], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, arguments = ast.unparse(node.func), list(map(self.visit, node.args))
        if name == "maximum":
            # ROOT fails to parse max(a, b) for some names of a.
            arguments[0] = ast.BinOp(ast.Constant(1.0), ast.Mult(), arguments[0])
        return ast.Call(ast.Name(_TO_ROOT.get(name, name)), arguments, [])

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(math.pi) if node.id == PI else ast.Name(self._rename(node.id))

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, int | float):
            return ast.Constant(float(node.value))
        return ast.Name(self._rename(str(node.value)))
