// Making and ending an endpoint's NCCL communicators: the gpu_library's functions of the same names.
#pragma once

#include "backends/nccl/endpoint.h"

cot_status nccl_open(gpu_endpoint *gpu, const join_params *params);
cot_status nccl_split(gpu_endpoint *gpu, const call_signature *signature, const gpu_split *part);
void nccl_halt(gpu_endpoint *gpu);
void nccl_close(gpu_endpoint *gpu);
