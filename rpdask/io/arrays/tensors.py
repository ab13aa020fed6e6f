"""torch tensors, as NumPy or SciPy arrays on the same memory, so that no worker needs torch."""

from typing import Any

import ml_dtypes
import torch
from scipy.sparse import csr_array


def as_array(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"X is a {type(tensor).__name__}; pass a tensor, such as a layer's weight")
    if tensor.is_meta or tensor.is_nested:
        raise ValueError("X is a meta or nested tensor; pass one that holds rows of equal length")
    if tensor.is_quantized:
        raise ValueError("X is a quantized tensor; pass X.dequantize()")
    tensor = tensor.detach().cpu()
    if tensor.layout == torch.strided:
        return _dense(tensor)
    is_known = tensor.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    if not is_known or (tensor.ndim, tensor.sparse_dim()) != (2, 2):
        raise ValueError("X is a sparse tensor of blocks, or no matrix; pass X.to_dense()")
    rows = tensor.to_sparse_csr()
    values = rows.values().float() if rows.element_size() < 4 else rows.values()
    arrays = tuple(map(_dense, (values, rows.col_indices(), rows.crow_indices())))
    matrix = csr_array(arrays, tuple(rows.shape))
    matrix.check_format()  # torch does not, and kernels index by these without checking.
    return matrix


def _dense(tensor: Any) -> Any:
    narrow = getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None)
    if narrow is None:
        return tensor.numpy(force=True)
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
    return tensor.view(bits).numpy().view(narrow)
