"""Credit ratings of US firms: ``python -m models.credit_ratings.analysis PATH/credit.csv``."""

import sys
from pathlib import Path

import pandas as pd

import ordmix as om
from models import reference

FORMULA = "rating ~ booklev + ebit + logsales + reta + wka"


def read_ratings(path: Path) -> pd.DataFrame:
    """Merge the two lowest ratings and the two highest, as Kang and Kottas do."""
    data = pd.read_csv(path)
    return data.assign(rating=data["rating"].clip(2, 6))


def fit_reference_models(seed: int, path: Path) -> dict[str, om.Fit]:
    """Fit the general model."""
    return {
        "LSBP": om.fit(om.LSBPMixture(), FORMULA, read_ratings(path), seed=seed, progress=False)
    }


def main(path: Path) -> None:
    fits = fit_reference_models(0, path)
    directory = reference.report_fits(__file__, fits)
    fits["LSBP"].plot_curves().savefig(directory / "figure4.png", dpi=70)
    fits["LSBP"].plot_surfaces("reta", "logsales").savefig(directory / "figure5.png", dpi=70)
    for model in (om.ContinuationRatio(), om.OrdinalProbit(select=False)):
        fits[type(model).__name__] = om.fit(
            model, FORMULA, read_ratings(path), seed=0, progress=False
        )
    print(om.compare_fits(fits).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
