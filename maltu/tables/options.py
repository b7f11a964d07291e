"""User options that override the table reader's inference."""

from dataclasses import dataclass
from typing import Literal

from maltu.errors import Flag

# The name of the context column in the files that Maltu writes.
CONTEXT_COLUMN = "context"
# The fields of `ReadOptions` that Maltu sets itself. They have no flag, and are not stored.
INTERNAL_OPTION_NAMES = (
    "flag_prefix",
    "use_metadata",
    "detect_survey_headers",
    "chat_line_pattern",
    "model_labels",
    "model_label_map",
    "model_context_column",
    "require_context",
    "strict_labels",
    "detect_scales",
    "numeric_label_order",
)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Columns and sheets go by name, in any case, or by number from 1.

    Attributes:
        text_column: The column of texts.
        context_column: The column of each text's context: the turn before it, a title, an aspect
            or the other sentence of a pair. A model's own is found by name, and '' reads none.
        label_column: The column of labels, or several 0/1 columns as a list or as `a,b,c`.
            `COLUMN.FIELD` selects a question, a key or a position from 1 within its cells.
        label_separator: The separator between the labels of a text that has several. With '',
            each cell is one label, whatever it looks like.
        label_names: A file with one label name a line; the labels are indices into it, from 0.
        label_map: A file of two columns, old and new, that renames or merges labels. An empty new
            name drops the label.
        label_bins: Turns scores into classes, as in 부정,40,중립,60,긍정. A score that equals a
            boundary is in the class above it.
        blank_labels: In multi-label data, `skip` the rows whose label cell is blank, or `keep` them
            as having none of the labels. By default, a file that looks unfinished is refused.
        sheet: The sheet of a workbook.
        header: Whether a row names the columns. By default, it is inferred.
        group_column: Rows that share a value in it, such as an author, stay in one split.
        skip_placeholders: Whether to skip the rows of a sentence that many rows have instead of a
            text, such as 작성된 후기가 없습니다. By default, it is inferred.
        flag_prefix: The prefix of each option's name on the command line, for messages.
        use_metadata: Whether paths and embedded metadata give splits, labels and class names.
        detect_survey_headers: Whether a header may consist of questions, or have several rows.
        chat_line_pattern: A regular expression that one of a chat export's first lines must match.
        model_labels: The labels of the model that the rows are for. If they are class indices,
            the indices in a file are not replaced with its class names.
        model_label_map: That model's label map. It applies unless the labels are already mapped.
        model_context_column: That model's context column, the default of `context_column`.
        require_context: Whether a table without that column is an error, or has plain texts.
        strict_labels: Whether to ask about blank label cells, and about cells with several fields.
        detect_scales: Whether to refuse numbers that could be class ids but look like scores.
        numeric_label_order: Whether a new model orders the numbers in label names by value.
    """

    text_column: str | None = None
    label_column: str | list[str] | None = None
    label_separator: str | None = None
    label_names: str | None = None
    sheet: str | None = None
    header: bool | None = None
    group_column: str | None = None
    label_map: str | dict[str, str] | None = None
    skip_placeholders: bool | None = None
    flag_prefix: str = "--"
    label_bins: str | None = None
    blank_labels: Literal["skip", "keep"] | None = None
    context_column: str | None = None
    use_metadata: bool = True
    detect_survey_headers: bool = True
    chat_line_pattern: str = ""
    model_labels: tuple[str, ...] = ()
    model_label_map: dict[str, str] | None = None
    model_context_column: str | None = None
    require_context: bool = True
    strict_labels: bool = True
    detect_scales: bool = True
    numeric_label_order: bool = True

    @property
    def needs_context(self) -> bool:
        """Whether a table must have a context column."""
        if self.context_column is None:
            return bool(self.model_context_column) and self.require_context
        return bool(self.context_column)

    @property
    def can_add_context(self) -> bool:
        """Whether no context column is read yet, and the command has a flag to name one."""
        return not self.needs_context and self.flag_prefix in ("--", "--data.")

    def for_unlabelled(
        self, text_column: str | int | None, context_column: str | None
    ) -> "ReadOptions":
        """Return the options of further, unlabelled files, which often have another layout.

        Args:
            text_column: Their text column; by default, inferred.
            context_column: The name of the labelled rows' context column, which they may lack.
        """
        return ReadOptions(
            text_column=None if text_column is None else str(text_column),
            model_context_column=context_column,
            require_context=False,
            flag_prefix=self.format_flag("unlabelled_"),
        )

    def format_flag(self, option: str) -> str:
        """Return the flag for `option` as the user types it, such as `--data.text_column`."""
        return self.flag_prefix + option

    def get_flag(self, option: str) -> Flag | str:
        """Return the flag for `option` as a part of a `Message`.

        A flag of `fit` is a `Flag`, so that `auto` can respell it. Any other is plain text.
        """
        flag = self.format_flag(option)
        return Flag(flag.removeprefix("--")) if flag.startswith("--data.") else flag
