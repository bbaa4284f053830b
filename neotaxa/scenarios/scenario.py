"""A labelled dataset and the recipe that cuts it into stages."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.numbers import whole_number
from neotaxa.base.settings import read_yaml, validated
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.presets import presets
from neotaxa.scenarios.spec import Spec
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.scenarios.staging import arrival_order, cut_stages


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """A simulated stream, and its hidden labels. Build one with `load` or `from_arrays`."""

    _spec: Spec
    _dataset: Dataset

    def __post_init__(self) -> None:
        arrival_order(self._spec, self._dataset, seed=0)

    def __repr__(self) -> str:
        spec = self._spec
        return f"<Scenario {spec.name}: {spec.initial_classes} + {list(spec.new_classes)} classes>"

    @property
    def name(self) -> str:
        return self._spec.name

    @classmethod
    def load(
        cls, source: str | PathLike[str], data: str | PathLike[str] | None = None, **keys: Any
    ) -> Self:
        """A preset by name or a YAML file, on the `.npz` in `data`. `keys` override the file's."""
        path = presets().get(str(source), Path(source))
        if not path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
            raise unknown("scenario", str(source), presets())
        values = {"name": path.stem} | read_yaml(path) | keys
        values.pop("description", None)
        named = values.pop("data", None)
        spec = validated(Spec, values, "scenario key")
        if data is not None:
            return cls(spec, Dataset.read(Path(data)))
        if named is None:
            raise InputError(f"scenario {spec.name!r} needs its dataset: pass --data FILE.npz")
        if named == "digits":
            return cls(spec, Dataset.digits())
        return cls(spec, Dataset.read(path.parent / Path(str(named)).expanduser()))

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        labels: Any,
        *,
        class_names: Any = None,
        split: Any = None,
        views: Any = None,
        **keys: Any,
    ) -> Self:
        """The arrays of a dataset file, with the keys of a scenario file as arguments."""
        plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in keys.items()}
        spec = validated(Spec, plain, "scenario key")
        return cls(spec, Dataset.from_arrays(features, labels, class_names, split, views))

    def _stages(
        self, seed: int = 0, class_order: str = "seeded", eval: str = "test"
    ) -> list[StageRows]:
        seed = whole_number(seed, "seed")
        if class_order not in ("seeded", "published"):
            raise unknown("class order", class_order, ["seeded", "published"])
        if eval not in ("test", "validation"):
            raise unknown("eval split", eval, ["test", "validation"])
        order = arrival_order(self._spec, self._dataset, 0 if class_order == "published" else seed)
        return cut_stages(self._spec, self._dataset, order, seed, eval == "validation")
