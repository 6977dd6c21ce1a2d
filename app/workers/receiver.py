"""A worker's thread that puts inputs on the device ahead of their jobs. `uploads.py` is the server's side."""

import contextlib
import os
import socket
import threading
import traceback

from app.runtime.slots import InputSlots
from app.sandbox.channel import Channel
from app.workers.input_memory import MOST_PIECES
from app.workers.messages import Upload, Uploaded
from app.workers.shared_memory import MOST_KEPT_BYTES, SharedMemory


class Receiver:
    """Answers each `Upload` on a socket, until the server closes that."""

    def __init__(self, descriptor: int, slots: InputSlots) -> None:
        self._channel, self._slots = Channel(socket.socket(fileno=os.dup(descriptor))), slots
        # The latest to be used is last.
        self._mapped: list[SharedMemory] = []
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        with contextlib.suppress(EOFError, OSError), contextlib.closing(self._channel):
            while True:
                body, descriptor = self._channel.receive_with_descriptor()
                assert descriptor is not None
                self._channel.send(Uploaded(succeeded=self._upload(Upload.model_validate_json(body), descriptor)))

    def _upload(self, request: Upload, descriptor: int) -> bool:
        try:
            self._slots.fill(request.slot, self._mapping(descriptor).whole()[request.offset :][: request.nbytes])
        except Exception:
            # The job then uploads the input itself, and says what is wrong.
            traceback.print_exc()
            return False
        finally:
            os.close(descriptor)
        return True

    def _mapping(self, descriptor: int) -> SharedMemory:
        known = next((each for each in self._mapped if each.is_behind(descriptor)), None)
        found = known or SharedMemory(os.dup(descriptor))
        self._mapped = [*(each for each in self._mapped if each is not found), found]
        while len(self._mapped) > MOST_PIECES or sum(each.size for each in self._mapped) > MOST_KEPT_BYTES:
            self._mapped.pop(0).close()
        return found
