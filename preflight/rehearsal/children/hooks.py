"""Installs every hook of the rehearsal in this process."""

import gc

from . import (
    axolotl_config,
    checkpoints,
    events,
    failures,
    guards,
    launchers,
    native_files,
    no_device,
    other_trainers,
    overlay,
    own_loop,
    sample,
    small_model,
    training,
)


def install() -> None:
    # Importing a framework makes millions of lasting objects, which Python would otherwise scan again and again.
    gc.set_threshold(100_000)
    for part in (failures, overlay, native_files, guards, launchers, other_trainers):
        part.install()
    for part in (sample, small_model, checkpoints, training, own_loop, no_device, axolotl_config):
        part.install()
    events.emit("started")
