"""A job's arguments: as they are sent, in their JSON form, and as the text that is stored."""

from collections.abc import Callable, Mapping
from typing import Any

from duly.errors import ConfigError
from duly.runtime.calling.annotations import RETURN
from duly.runtime.calling.codec import Codec, Misfit, codec_for, to_text

# A handler that takes `**kwargs` may be sent ever new names.
_MOST_CODECS = 1000


class Arguments:
    """An annotation is resolved when it is first needed. By then its module has been imported whole."""

    __slots__ = ("_codecs", "_function", "_job")

    def __init__(self, job: str, function: Callable[..., Any]) -> None:
        self._job = job
        self._function = function
        self._codecs: dict[str, Codec] = {}

    def _codec(self, name: str) -> Codec:
        if len(self._codecs) >= _MOST_CODECS:
            self._codecs = {}
        codec = self._codecs[name] = codec_for(self._function, name)
        return codec

    def json_form(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """It is the same whether a value is sent as its type or in its JSON form."""
        codecs, form = self._codecs, {}
        try:
            for name, value in kwargs.items():
                form[name] = (codecs.get(name) or self._codec(name)).dump(value)
        except (Misfit, RecursionError) as error:
            raise self._refusal(error) from error.__cause__
        return form

    def to_text(self, form: dict[str, Any]) -> str | None:
        try:
            return to_text(form) if form else None
        except (Misfit, RecursionError) as error:
            raise self._refusal(error) from None

    def dump(self, kwargs: Mapping[str, Any]) -> str | None:
        return self.to_text(self.json_form(kwargs)) if kwargs else None

    def load(self, form: Mapping[str, Any]) -> dict[str, Any]:
        codecs, kwargs = self._codecs, {}
        try:
            for name, value in form.items():
                kwargs[name] = (codecs.get(name) or self._codec(name)).load(value)
        except Misfit as error:
            raise ConfigError(f"the stored arguments do not fit `{self._job}`: {error}") from error.__cause__
        return kwargs

    def dump_result(self, value: object) -> str | None:
        return (
            None if value is None else to_text((self._codecs.get(RETURN) or self._codec(RETURN)).dump(value))
        )

    def load_result(self, form: Any) -> Any:
        try:
            return (self._codecs.get(RETURN) or self._codec(RETURN)).load(form)
        except Misfit as error:
            raise ConfigError(f"the stored result does not fit `{self._job}`: {error}") from error.__cause__

    def _refusal(self, error: Exception) -> ConfigError:
        return ConfigError(f"the arguments of `{self._job}` cannot be stored as JSON: {error}")
