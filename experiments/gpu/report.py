"""The tables of whatever parts are finished."""

from collections.abc import Iterator, Sequence

from experiments.gpu.agreement import TOLERANCE, WAYS
from experiments.studies.ledger import Cell, shown
from filterfm_jax.research.report import markdown_table


def sections(device: str, cells: Sequence[Cell]) -> Iterator[str]:
    def of(part: str) -> list[Cell]:
        return [cell for cell in cells if cell["part"] == part and not cell.get("diverged")]

    yield f"Device: {device}.\n"
    for cell in of("agreement"):
        yield f"Largest difference from the CPU, in noise deviations; {TOLERANCE} is allowed.\n"
        rows = [[name, *found.values()] for name, found in cell["filters"].items()]
        yield markdown_table(["filter", *WAYS, "agrees"], rows)
    if timed := of("inference"):
        times = [cell["milliseconds"] for cell in timed]
        rows = [[name, *(each[name] for each in times)] for name in times[0]]
        rows.append(["EnKF / paper's model", *(x["EnKF"] / x["paper's model"] for x in times)])
        yield "Milliseconds per step of one trajectory.\n"
        yield markdown_table(["method", *(cell["system"] for cell in timed)], rows)
    for cell in of("training speed"):
        keys = "milliseconds_per_update", "minutes_for_the_run", "teraflops", "share_of_peak"
        yield "Training. The peak is that of one large matrix product in the same number format.\n"
        yield markdown_table([key.replace("_", " ") for key in keys], [[cell[k] for k in keys]])
    if scored := of("accuracy"):
        names = [f"trained {c['trained_with']}, scored {c['protocol']}" for c in scored]
        rows = [
            [system, *(shown(c["systems"][system], "rmse", "standard_error") for c in scored)]
            for system in scored[0]["systems"]
        ]
        for key in ("normalised_mean", "normalised_median"):
            label = f"zero-shot, {key.replace('_', ' ')}"
            rows.append([label, *(shown(cell["zero_shot"], key) for cell in scored)])
        rows += [[key, *(cell[key] for cell in scored)] for key in ("steps", "minutes")]
        yield "RMSE of the paper's model. The oracle sees the true states' mean and deviation.\n"
        yield markdown_table(["test set", *names], rows)
