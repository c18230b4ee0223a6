#pragma once

// The whole library, with its CUDA back end. docs/gpus.md has the line that compiles it.

#include <costate/costate.hpp>
#include <costate/cuda/gpus.hpp>
#include <costate/cuda/hand_written.cuh>
#include <costate/cuda/path.hpp>
#include <costate/cuda/runtime/gpu_updater.cuh>
#include <costate/cuda/runtime/run.cuh>
#ifndef COSTATE_NO_NCCL
#include <costate/cuda/nccl.hpp>
#endif
