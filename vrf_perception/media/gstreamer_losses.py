"""Keeps the pictures after a loss from a GStreamer pipeline's decoders, which would conceal it.

The properties that do this are missing from some elements and versions, and out of reach inside a `decodebin`. OpenCV
gives no access to its pipeline, so GStreamer's C functions are called to put a pad probe on each video decoder.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, c_char_p, c_int, c_ulong, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple

_DISCONT, _DELTA_UNIT = 1 << 6, 1 << 13  # GstBufferFlags: data before it is missing; it is no key frame
_BUFFERS = 1 << 4  # a GstPadProbeType
_DROP, _PASS = 0, 1  # GstPadProbeReturn
_GVALUE_BYTES = 24
_Hook = CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p)
_Probe = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
_Destroy = CFUNCTYPE(None, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result's type, and the arguments'
    "g_signal_add_emission_hook": (c_ulong, c_int, c_int, _Hook, c_void_p, c_void_p),
    "g_signal_lookup": (c_int, c_char_p, c_void_p),
    "g_signal_remove_emission_hook": (None, c_int, c_ulong),
    "g_type_check_instance_is_a": (c_int, c_void_p, c_void_p),
    "g_type_class_ref": (c_void_p, c_void_p),
    "g_type_from_name": (c_void_p, c_char_p),
    "g_value_get_object": (c_void_p, c_void_p),
    "gst_bin_get_by_name_recurse_up": (c_void_p, c_void_p, c_char_p),
    "gst_bin_get_type": (c_void_p,),
    "gst_buffer_get_flags": (c_int, c_void_p),
    "gst_element_get_static_pad": (c_void_p, c_void_p, c_char_p),
    "gst_init": (None, c_void_p, c_void_p),
    "gst_object_unref": (None, c_void_p),
    "gst_pad_add_probe": (c_ulong, c_void_p, c_int, _Probe, c_void_p, _Destroy),
    "gst_pad_probe_info_get_buffer": (c_void_p, c_void_p),
    "gst_pad_remove_probe": (None, c_void_p, c_ulong),
}


@dataclass
class KeyFrameGate:
    """Closes at a discontinuity, and opens at the next key frame.

    Attributes:
        has_opened: false while a stream is being joined, which is no loss.
    """

    has_opened: bool = False
    _is_open: bool = False
    _has_references: bool = False  # MJPEG has none, so that a loss harms no later picture

    def passes(self, follows_loss: bool, is_key: bool) -> bool:
        self._has_references |= not is_key
        if follows_loss and self._has_references:  # a key frame too, since its own start may be what is missing
            self._is_open = False
        elif is_key:
            self._is_open = self.has_opened = True
        return self._is_open


class _Decoder(NamedTuple):
    parent: int  # the address of its bin
    remove_probe: Callable[[], None]
    gate: KeyFrameGate


_numbers = itertools.count(1)
_guarded: dict[bytes, Callable[[], None]] = {}  # by the name of an element in the pipeline
_decoders: dict[int, _Decoder] = {}  # by the number that its probe is called with


@contextlib.contextmanager
def guarding(on_lost: Callable[[], None]) -> Iterator[str]:
    """Gives a name, and guards the pipeline that has an element of it. `on_lost` is told of each picture held back."""
    _gstreamer()
    name = f"vrf_perception_{next(_numbers)}"
    _guarded[name.encode()] = on_lost
    try:
        yield name
    finally:
        del _guarded[name.encode()]


@functools.cache
def _gstreamer() -> Any:
    gst = ctypes.CDLL("libgstreamer-1.0.so.0")
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(gst, name).restype, getattr(gst, name).argtypes = result, arguments
    gst.gst_init(None, None)
    gst.g_type_class_ref(gst.gst_bin_get_type())  # which registers a bin's signals
    signal = gst.g_signal_lookup(b"element-added", gst.gst_bin_get_type())
    hook = gst.g_signal_add_emission_hook(signal, 0, _on_element_added, None, None)

    @atexit.register
    def unhook() -> None:
        """A pipeline that waits for a frame outlives the interpreter, and a callback would then crash."""
        gst.g_signal_remove_emission_hook(signal, hook)
        for decoder in list(_decoders.values()):
            decoder.remove_probe()

    return gst


@_Hook
def _on_element_added(hint: int, count: int, values: int, data: int) -> bool:
    gst = _gstreamer()
    parent, element = gst.g_value_get_object(values), gst.g_value_get_object(values + _GVALUE_BYTES)
    decoder_type = gst.g_type_from_name(b"GstVideoDecoder")  # None until a plugin with a decoder is loaded
    is_decoder = decoder_type and gst.g_type_check_instance_is_a(element, decoder_type)
    if is_decoder and (pad := gst.gst_element_get_static_pad(element, b"sink")):
        probe = gst.gst_pad_add_probe(pad, _BUFFERS, _on_buffer, number := next(_numbers), _on_probe_removed)
        _decoders[number] = _Decoder(parent, functools.partial(gst.gst_pad_remove_probe, pad, probe), KeyFrameGate())
        gst.gst_object_unref(pad)
    return True  # keeps the hook


@_Probe
def _on_buffer(pad: int, info: int, number: int) -> int:
    gst, (parent, _, gate) = _gstreamer(), _decoders[number]
    flags = gst.gst_buffer_get_flags(gst.gst_pad_probe_info_get_buffer(info))
    if not gate.passes(bool(flags & _DISCONT), not flags & _DELTA_UNIT):
        for name, on_lost in list(_guarded.items()):
            if element := gst.gst_bin_get_by_name_recurse_up(parent, name):
                gst.gst_object_unref(element)
                if gate.has_opened:
                    on_lost()
                return _DROP
    return _PASS


@_Destroy
def _on_probe_removed(number: int) -> None:
    del _decoders[number]
