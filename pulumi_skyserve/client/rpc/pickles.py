"""Reads SkyPilot's status pickles without running any code from them.

Every replica row shares one pickle with its cluster's handle, which is made of classes that we
neither have nor want. So no global is ever imported: the status enums become strings, and
everything else becomes a stub that ignores whatever it is given.
"""

import base64
import functools
import io
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pulumi_skyserve.client.errors import ControllerError

#: The most values that one pickle may have. A shared value counts each time that it appears.
MAX_VALUES = 2_000_000
MAX_DEPTH = 32
_SHORT = 100

_ENUMS = {
    ("sky.serve.serve_state", "ServiceStatus"),
    ("sky.serve.serve_state", "ReplicaStatus"),
    ("sky.utils.status_lib", "ClusterStatus"),
}
#: These opcodes reach into a registry or a buffer, or allocate whatever length they claim.
_REFUSED = pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.NEXT_BUFFER + pickle.BYTEARRAY8
_MAKE_TUPLES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3 + pickle.FROZENSET
_Step = Callable[[Any], None]


class Record(Mapping[str, Any]):
    """One service's status. Each value is decoded when it is asked for."""

    def __init__(self, encoded: Mapping[str, str]) -> None:
        self._encoded = encoded
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._encoded:  # A protobuf map would add the key.
            raise KeyError(key)
        try:
            if key not in self._decoded:
                text = self._encoded[key]
                self._decoded[key] = (_decode_short if len(text) <= _SHORT else _decode)(text)
            return self._decoded[key]
        except Exception as error:
            # The error's text could quote the pickle, and that may contain secrets.
            raise ControllerError(
                f"The controller's status has a value for {key!r} that can't be read "
                f"({type(error).__name__}). Check that the address is a SkyServe controller's."
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)


def _decode(text: str) -> Any:
    return loads(base64.b64decode(text, validate=True))


#: Most values in a listing are the same few words and numbers. Callers must not modify the results.
_decode_short = functools.lru_cache(maxsize=256)(_decode)


def loads(data: bytes, opaque: Any = None) -> Any:
    """Return plain data. Anything but None, a string, number, list or dict becomes `opaque`."""
    count = itertools.count(1)

    def plain(value: Any, depth: int) -> Any:
        if next(count) > MAX_VALUES or depth > MAX_DEPTH:
            raise pickle.UnpicklingError("too large")
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {k: plain(v, depth + 1) for k, v in value.items() if isinstance(k, str)}
        return value if isinstance(value, str | int | float | None) else opaque

    return plain(_Unpickler(io.BytesIO(data)).load(), 0)


class _Tuple(tuple[Any, ...]):
    """A tuple hashed by identity. Hashing a crafted real tuple could never end, or overflow."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


class _Inert:
    """Stands in for any class, function or instance."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _swallow(self, *args: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _swallow

    def __call__(self, *args: Any, **kwargs: Any) -> "_Inert":
        return self


def _guarded(opcode: int, step: _Step) -> _Step:
    def make_tuple(unpickler: Any) -> None:
        step(unpickler)
        unpickler.stack[-1] = _Tuple(unpickler.stack[-1])

    return make_tuple if opcode in _MAKE_TUPLES else step


class _Unpickler(pickle._Unpickler):
    """Extends the pure-Python unpickler, since the C one's opcode handlers can't be replaced."""

    dispatch = {  # noqa: RUF012 - as in the base class
        opcode: _guarded(opcode, step)
        for opcode, step in pickle._Unpickler.dispatch.items()
        if opcode not in _REFUSED
    }

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._word = lambda value: value
        self._member = lambda owner, name: name if owner is self._word else self._inert()

    @functools.cached_property
    def _inert(self) -> Any:
        """A new stub class for each pickle, since a pickle can set attributes on the class."""
        return type("Inert", (_Inert,), {})

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ENUMS:
            return self._word
        if (module, name) == ("builtins", "getattr"):
            return self._member  # Some Python 3.11 releases pickle enums this way.
        return self._inert
