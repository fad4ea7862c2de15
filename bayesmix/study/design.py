"""From covariates and a formula to the terms of a regression."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula, model_matrix
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from bayesmix.core.display import listed
from bayesmix.data.categories import check_levels, is_categorical, levels_of, read_levels
from bayesmix.study.columns import beside_rows, finite_numbers
from bayesmix.study.steps import Measurement

_QUOTED_NAME = re.compile(r"`([^`]*)`")


def read_design(
    covariates: Any, X: Any, formula: str | None = None, measurement: Measurement | None = None
) -> pd.DataFrame:
    """The terms of the rows that have every covariate, indexed by the rows' positions. Its `attrs` hold any notes.

    Incomplete rows are left out before the terms are computed. Otherwise ``age > 60`` would be false for a missing
    age, and one gap would spoil the mean by which ``scale(age)`` centres every row.
    """
    given = beside_rows("covariates", covariates, X)
    given = given.rename(columns=lambda name: f"x{name}" if isinstance(name, int) else str(name))
    if given.columns.has_duplicates:
        repeated = given.columns[given.columns.duplicated()].unique()
        raise ValueError(f"More than one covariate is named {listed(repeated)}. Give each its own name.")
    if formula is None:
        table, notes = _complete_rows(given, measurement)
        design = _sum_of_columns(table)
    else:
        with _explained(given):
            terms = _parsed(formula, list(given))
            names = {name for term in terms for factor in term.factors for name in _names_in(factor)}
        table, notes = _complete_rows(given[[name for name in given if name in names]], measurement)
        with _explained(given):
            design = pd.DataFrame(model_matrix(terms, table, context={"np": np}), dtype=float)
    for term in design.columns[~np.isfinite(design).all()]:
        raise ValueError(f"The term {term!r} is infinite in some row. Correct the cell, or the formula.")
    design.attrs["notes"] = notes
    return design


@contextmanager
def _explained(covariates: pd.DataFrame) -> Iterator[None]:
    """Say what a formula should be, whatever is wrong with it."""
    try:
        yield
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(
            f"formula must be terms such as 'age + sex', of the columns {listed(covariates)}: {cause}"
        ) from None


def _parsed(formula: str, columns: list[str]) -> SimpleFormula:
    """The formula's terms, in which "." has become all of the columns."""
    terms = Formula.from_spec(formula, context={"__formulaic_variables_available__": columns})
    if not isinstance(terms, SimpleFormula):
        raise ValueError("the clusters are the response, so it has no left side and no '|'.")
    if not formula or not len(terms):
        raise ValueError("it has no terms.")
    return terms


def _names_in(factor: Factor) -> set[str]:
    """The names whose values a factor reads. Formulaic's own list misses those within ``scale()`` and its like."""
    if factor.eval_method is Factor.EvalMethod.LITERAL:
        return set()
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return {factor.expr}
    code = _QUOTED_NAME.sub(lambda match: f"Q({match[1]!r})", factor.expr)
    nodes = list(ast.walk(ast.parse(code, mode="eval")))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = set()
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                names.add(name)
            case ast.Name(id=name) if node not in functions:
                names.add(name)
    return names


def _complete_rows(given: pd.DataFrame, measurement: Measurement | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows that have every one of these covariates, as numbers and categories, and notes on any codes."""
    columns: dict[str, Any] = {}
    notes: list[str] = []
    for name, column in given.items():
        if is_categorical(column):
            levels = levels_of(column)
            check_levels(name, levels, column.count())
            places = np.nan_to_num(read_levels(column, levels, name), nan=-1).astype(int)
            columns[name] = pd.Categorical.from_codes(places, levels, getattr(column.dtype, "ordered", False))
        else:
            columns[name] = finite_numbers(column, name)
            if measurement:
                columns[name], own_notes = measurement.decoded(name, columns[name])
                notes += own_notes
    table = pd.DataFrame(columns, pd.RangeIndex(len(given))).dropna()
    if not len(table):
        raise ValueError(f"No row has every covariate of {listed(given)}.")
    # A level that occurs only in rows which take no part could have no coefficient.
    counted = table if measurement is None else table[measurement.weights[table.index] > 0]
    for name in table.select_dtypes("category"):
        levels = levels_of(counted[name])
        check_levels(name, levels, len(table))
        table[name] = table[name].cat.set_categories(levels).fillna(levels[0])
    return table, notes


def _sum_of_columns(table: pd.DataFrame) -> pd.DataFrame:
    """An intercept and each column. The columns go by stand-ins, so that no name is ever read as a formula."""
    names = {f"v{place}_": name for place, name in enumerate(table)}
    design = pd.DataFrame(model_matrix(" + ".join(["1", *names]), table.set_axis(list(names), axis=1)), dtype=float)
    parts = (term.partition("[") for term in design)
    return design.set_axis([names.get(head, head) + bracket + level for head, bracket, level in parts], axis=1)
