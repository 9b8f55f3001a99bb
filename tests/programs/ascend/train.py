"""Two steps of training with PyTorch's real operators and autograd, on a stand-in for torch_npu."""

import ctypes
import sys
import threading

import torch

npu = ctypes.CDLL(sys.argv[1])
npu.start(sys.argv[2] == "queued")


def launch(name, task=...):
    npu.enqueue(name.encode(), task and (name if task is ... else task).encode())


class Product(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        launch("aclnnMatmul")  # forward product
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        launch("aclnnMatmul")  # backward product
        return gradient


class Block(torch.nn.Module):
    def forward(self, x):
        launch("aclnnAdd")  # first sum
        launch("record_event", "nothing")
        launch("aclnnAdd")  # second sum
        return Product.apply(x)


def attend():
    launch("triton_fused")  # fused
    launch("aclnnAdd")  # bias
    launch("empty_tensor", None)
    launch("PagedAttentionOperation")  # attention


def load():
    launch("acl_memcpy_host_to_device")  # upload


def mismatch():
    launch("aclnnAdd", None)
    launch("aclnnInplaceCopy")  # duplicate
    launch("aclnnAdd")  # after a lost task
    launch("aten::unknown", "unannounced")
    launch("aclnnMatmul")  # after a strange launch
    launch("aclnnAdd", None)


block = Block()
for _ in range(2):
    npu.hold()
    loader = threading.Thread(target=load)
    loader.start()
    loader.join()
    result = block(torch.ones(4, requires_grad=True))
    attend()
    result.sum().backward()
    launch("HcclAllreduce")  # exchange
    mismatch()
    npu.synchronize()
