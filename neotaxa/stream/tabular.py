"""Results that convert to pandas, and so show as a table in a notebook."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


class Tabular:
    __slots__ = ()

    def to_pandas(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self._table())

    def _table(self) -> Any:
        """Rows as dicts, or a dict of columns."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        html: str = self.to_pandas().to_html(
            index=False, max_rows=60, na_rep="", float_format="{:.1f}".format, notebook=True
        )
        return html
