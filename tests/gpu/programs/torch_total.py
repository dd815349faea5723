"""Reports the GPU's size by cudaGetDeviceProperties and by cudaMemGetInfo."""

import torch
from driver import report

report([torch.cuda.get_device_properties(0).total_memory, torch.cuda.mem_get_info(0)[1]])
