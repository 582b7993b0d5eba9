"""Tables of the policies: their values, their returns, and whether FQI can tell them apart."""

from offjax.report.sheet import Sheet, over_seeds
from offjax.report.view import View, where
from offjax.report.words import listed, number, share


def state_values(view: View) -> Sheet | None:
    rows = view.variables("true_value", "true_value_error").dropna(subset="true_value")
    if rows.empty:
        return None
    columns = {
        "mean": ("true_value", "mean"),
        "sd": ("true_value", "std"),
        "lowest": ("true_value", "min"),
        "highest": ("true_value", "max"),
        "mean standard error": ("true_value_error", "mean"),
    }
    frame = over_seeds(rows, ["task"], columns)
    values = (f"{row.task} {number(row.mean)} ± {number(row.sd) or 0}" for row in frame.itertuples())
    return Sheet(
        "Values of the evaluation states",
        "The target policy's true values, over states and seeds: the scale on which to read an error. The "
        "standard error is that of the rollouts behind one state's value.",
        f"Mean and standard deviation: {listed(values, 6)}.",
        frame,
    )


def returns(view: View) -> Sheet | None:
    rows = view.variables("policy_return", "discounted_return", "fraction")
    if rows.empty:
        return None
    columns = {
        "mean return": ("policy_return", "mean"),
        "sd": ("policy_return", "std"),
        "median": ("policy_return", "median"),
        "discounted return": ("discounted_return", "mean"),
        "discounted sd": ("discounted_return", "std"),
        "fraction": ("fraction", "mean"),
    }
    frame = over_seeds(rows, ["task", "policy"], columns)
    tasks = (
        frame[frame["policy"].isin(["target", "random"])].dropna(subset="median").groupby("task", sort=False)
    )
    medians = (
        f"{task} " + ", ".join(f"{row.policy} {number(row.median)}" for row in policies.itertuples())
        for task, policies in tasks
    )
    return Sheet(
        "Returns of the policies",
        "Over seeds. The plain return ends at the time limit. The fraction is of the way from the random "
        "policy's return to the target's.",
        f"Median returns: {listed(medians, 6) or 'not measured'}.",
        frame,
    )


def gaps(view: View) -> Sheet | None:
    policies = view.variables("gap", "gap_error").dropna(subset="gap")
    if policies.empty:
        return None
    fits = where(view.oracle, estimator="fqi")
    on_target = where(fits, kind="target")[["task", "features", "seed", "error"]]
    rows = fits[fits["kind"] == "weaker"].merge(
        policies, left_on=["task", "seed", "dataset"], right_on=["task", "seed", "policy"]
    )
    rows = rows.merge(on_target, how="left", on=["task", "features", "seed"], suffixes=("", "_on_target"))
    if rows.empty:
        return None
    rows["apart"] = rows["error"] < rows["gap"].abs()
    columns = {
        "gap": ("gap", "median"),
        "its standard error": ("gap_error", "median"),
        "FQI error, target data": ("error_on_target", "median"),
        "FQI error, with its data": ("error", "median"),
        "seeds": ("seed", "size"),
        "failed": ("failed", "sum"),
        "told apart": ("apart", "sum"),
    }
    return Sheet(
        "Can FQI tell the policies apart?",
        "The gap is the target's discounted return from start states minus the weaker policy's. Medians "
        "over seeds, at the oracle ridge. A seed tells them apart if its error, with that policy's data "
        "added, is below the gap.",
        f"FQI's error is smaller than the gap in {share(rows['apart'])} cases.",
        over_seeds(rows, ["task", "features", "policy"], columns),
    )
