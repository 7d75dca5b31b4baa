"""A stand-in for a GPU, on which whole fits can run where there is none.

Its tensors hold real values in the host's memory, but say that they are on "cuda:0", and are as strict as that device:
they mix with no others, and NumPy cannot read them. It counts what travels each way. It shows nothing about speed.
"""

from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_flatten

CUDA = torch.device("cuda:0")

UNORDERED = {"index_add", "scatter_add", "scatter_reduce", "bincount", "cumsum", "histc"}
"""Sums whose order on a GPU changes from one call to the next."""


@dataclass
class Card:
    """What has happened on the card. Sizes are in bytes."""

    free: int = 2**36
    uploaded: int = 0
    downloaded: int = 0
    largest: int = 0  # of the tensors that have been made
    limit: int = 2**62  # a larger tensor runs out of memory


card = Card()


def _is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class OnCard(torch.Tensor):
    device, is_cuda = CUDA, True

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, tensors = function.__name__, [t for t in tree_flatten((args, kwargs))[0] if isinstance(t, torch.Tensor)]
        on_host = [tensor for tensor in tensors if not isinstance(tensor, OnCard) and tensor.ndim]
        assert name.rstrip("_") not in UNORDERED, name
        if name == "__getitem__" and not isinstance(args[1], slice):
            assert args[0].dtype not in (torch.uint16, torch.uint32, torch.uint64), "a GPU cannot gather these"
        if name == "copy_":
            card.uploaded += args[1].nbytes * (not isinstance(args[1], OnCard))
            card.downloaded += args[1].nbytes * (not isinstance(args[0], OnCard))
        elif on_host and not (name == "__getitem__" and isinstance(args[0], OnCard)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        result = super().__torch_function__(function, types, args, kwargs)
        if isinstance(result, OnCard) and name not in ("__get__", "detach"):
            with torch._C.DisableTorchFunctionSubclass():
                if result._base is None or result._base._base is None:
                    _note_allocation(result, tensors)
        return result

    def cpu(self):
        card.downloaded += self.nbytes
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.cpu().numpy(force=True)

    def __array__(self, *args, **kwargs):
        return self.numpy()


def _note_allocation(result, inputs=()):
    memory = result.untyped_storage()
    if all(memory.data_ptr() != tensor.untyped_storage().data_ptr() for tensor in inputs):
        card.largest = max(card.largest, memory.nbytes())
        if memory.nbytes() > card.limit:
            raise torch.OutOfMemoryError("CUDA out of memory")


def install(monkeypatch):
    """Make PyTorch seem to have one GPU, and return its fresh record."""
    vars(card).update(vars(Card()))
    move = torch.Tensor.to

    def to(tensor, *args):
        if not isinstance(args[0], str | torch.device):
            return move(tensor, *args)
        if _is_cuda(args[0]) and not isinstance(tensor, OnCard):
            card.uploaded += tensor.nbytes
            _note_allocation(tensor)
            tensor = tensor.clone().as_subclass(OnCard)
        elif not _is_cuda(args[0]):
            tensor = tensor.cpu()
        return move(tensor, *args[1:]) if args[1:] else tensor

    def on_either(make):
        def factory(*args, device=None, **kwargs):
            tensor = make(*args, **kwargs)
            if _is_cuda(device):
                _note_allocation(tensor)
            return tensor.as_subclass(OnCard) if _is_cuda(device) else tensor

        return factory

    monkeypatch.setattr(torch.Tensor, "to", to)
    for name in ("arange", "empty", "full"):
        monkeypatch.setattr(torch, name, on_either(getattr(torch, name)))
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "memory_reserved": 0,
        "memory_allocated": 0,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "current_stream", torch.cpu.current_stream)
    monkeypatch.setattr(torch.cpu.Stream, "synchronize", lambda _: None, raising=False)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (card.free, 2**36))
    return card
